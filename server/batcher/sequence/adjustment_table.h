#pragma once

#include <cstdint>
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
  explicit AdjustmentTable(const TokenRequest& request);

  [[nodiscard]] std::span<const TokenAdjustment> entries() const { return entries_; }

  void CountGenerated(int32_t token);
  void AllowStopTokens();

 private:
  TokenAdjustment& EntryOf(int32_t token);

  bool penalizes_;
  std::vector<TokenAdjustment> entries_;
  std::unordered_map<int32_t, size_t> index_;
  std::vector<std::pair<int32_t, float>> bias_before_ban_;
};

}  // namespace spillway
