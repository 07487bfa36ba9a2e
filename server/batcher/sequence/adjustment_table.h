#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "server/batcher/token_request.h"

namespace spillway {

// The tokens that one request treats specially: biased, penalized, or banned until min_tokens.
// It stays empty for a request that does none of that.
class AdjustmentTable {
 public:
  // The request's stop tokens must be distinct and within the vocabulary.
  explicit AdjustmentTable(const TokenRequest& request)
      : penalizes_(request.sampling.repetition_penalty != 1 ||
                   request.sampling.presence_penalty != 0 ||
                   request.sampling.frequency_penalty != 0) {
    for (const auto& [token, bias] : request.sampling.logit_bias) EntryOf(token).bias = bias;
    if (request.sampling.repetition_penalty != 1) {
      for (const int32_t token : request.prompt) EntryOf(token).in_prompt = 1;
    }
    if (request.min_tokens > 0) {
      constexpr float kBan = -std::numeric_limits<float>::infinity();
      for (const int32_t token : request.stop_tokens) {
        bias_before_ban_.emplace_back(token, std::exchange(EntryOf(token).bias, kBan));
      }
    }
  }

  [[nodiscard]] std::span<const TokenAdjustment> entries() const { return entries_; }

  void CountGenerated(int32_t token) {
    if (penalizes_) ++EntryOf(token).times_generated;
  }
  void AllowStopTokens() {
    for (const auto& [token, bias] : bias_before_ban_) EntryOf(token).bias = bias;
    bias_before_ban_.clear();
  }

 private:
  TokenAdjustment& EntryOf(int32_t token) {
    const auto [place, added] = index_.try_emplace(token, entries_.size());
    if (added) entries_.push_back({.token = token});
    return entries_[place->second];
  }

  bool penalizes_;
  std::vector<TokenAdjustment> entries_;
  std::unordered_map<int32_t, size_t> index_;
  std::vector<std::pair<int32_t, float>> bias_before_ban_;
};

}  // namespace spillway
