#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/api/sample_op.h"

namespace spillway {

// Stands for the token that this sequence sampled in the step before, which only the device
// knows while that step is in flight.
inline constexpr int32_t kTokenInFlight = -1;

// One sequence's share of a step. The spans need to stay valid only until Submit returns.
struct SequenceStep {
  // The sequence's identity in the engine, below EngineLimits::max_sequences. Its cache lasts
  // until the slot is released.
  int slot = 0;
  int first_position = 0;           // tokens already given to the engine
  std::span<const int32_t> tokens;  // not empty; kTokenInFlight may only stand alone

  // Prompt scoring: entry i is the token that follows tokens[i]. It may be shorter than `tokens`.
  std::span<const int32_t> scored_tokens;
  // Draw a token after the last of `tokens`.
  bool samples = false;
  // The engine sets forced_token, slot, count_slot_token and the range of adjustments.
  // top_logprobs applies to scored tokens too.
  SampleRow sampling;
  std::span<const TokenAdjustment> adjustments;
};

// A slot appears at most once.
struct StepPlan {
  std::vector<SequenceStep> sequences;
};

struct SequenceResult {
  // One for each scored token, then one for the drawn token.
  std::vector<SampleResult> tokens;
};

// In the plan's order.
struct StepResult {
  std::vector<SequenceResult> sequences;
};

}  // namespace spillway
