#include "engine/experts/cache/expert_policy.h"

#include <algorithm>
#include <numeric>

#include "base/status.h"

namespace spillway {
namespace {

// These four were tuned on recorded routing of OLMoE, Kimi-Linear and Qwen3-30B (replay_routing).
constexpr float kRecencyRate = 0.5F;      // a half-life of 1 step
constexpr float kFrequencyRate = 0.025F;  // a half-life of 27 steps
constexpr float kRecencyWeight = 0.3F;
constexpr float kMinGain = 0.2F;  // needed to evict, where an average expert scores 1

constexpr double kTrustSteps = 64;
// Keeps the averages of unused experts clear of subnormal numbers, which are slow.
constexpr float kMinShare = 1e-12F;

}  // namespace

ExpertPolicy::ExpertPolicy(int layers, int experts)
    : experts_(experts),
      recency_(layers * experts, 1),
      frequency_(layers * experts, 1),
      scores_(layers * experts, 1),
      visits_(layers) {}

void ExpertPolicy::Observe(int layer, std::span<const int> counts, int rows) {
  SPILLWAY_CHECK(static_cast<int>(counts.size()) == experts_);
  const int choices = std::reduce(counts.begin(), counts.end());
  if (rows <= 0 || choices == 0) return;

  const float share_per_choice = static_cast<float>(experts_) / choices;
  float covariance = 0;
  float variance = 0;
  for (int index = 0; index < experts_; ++index) {
    const int expert = layer * experts_ + index;
    const float share = counts[index] * share_per_choice + kMinShare;
    const float lead = scores_[expert] - 1;
    covariance += lead * (share - 1);
    variance += lead * lead;
    recency_[expert] += kRecencyRate * (share - recency_[expert]);
    frequency_[expert] += kFrequencyRate * (share - frequency_[expert]);
    scores_[expert] = kRecencyWeight * recency_[expert] + (1 - kRecencyWeight) * frequency_[expert];
  }
  ++visits_[layer];
  ++total_visits_;

  const double kept = 1 - 1 / (kTrustSteps * layers());
  covariance_ = covariance_ * kept + covariance;
  variance_ = variance_ * kept + variance;
  if (variance_ > 0) trust_ = std::clamp(covariance_ / variance_, 0.0, 1.0);
}

bool ExpertPolicy::ShouldReplace(int resident, int candidate) const {
  return trust_ * (scores_[candidate] - scores_[resident]) > kMinGain;
}

}  // namespace spillway
