#include "server/batcher/sequence/adjustment_table.h"

#include <limits>

namespace spillway {

AdjustmentTable::AdjustmentTable(const TokenRequest& request)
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

void AdjustmentTable::CountGenerated(int32_t token) {
  if (penalizes_) ++EntryOf(token).times_generated;
}

void AdjustmentTable::AllowStopTokens() {
  for (const auto& [token, bias] : bias_before_ban_) EntryOf(token).bias = bias;
  bias_before_ban_.clear();
}

TokenAdjustment& AdjustmentTable::EntryOf(int32_t token) {
  const auto [place, added] = index_.try_emplace(token, entries_.size());
  if (added) entries_.push_back({.token = token});
  return entries_[place->second];
}

}  // namespace spillway
