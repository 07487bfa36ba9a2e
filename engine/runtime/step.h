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
  // Tokens already given to the engine. After a late mask it goes back, and later ones are
  // forgotten. It may not where the engine has states.
  int first_position = 0;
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

  // Where EngineLimits::layers_per_part allows it, a step may run in parts, with whole steps of
  // other slots between them. Each part is a submission of the same sequences, for the layers from
  // where the last part ended; only the final one has results. Of `end_layer`, 0 means all.
  // One step at a time can be in parts. Releasing any of its slots, or starting another step in
  // parts, abandons it; its other sequences may then be submitted again from the same positions.
  // Where the engine has states, some layers of theirs have moved on, so they must be released.
  // kTokenInFlight may not appear in it.
  int first_layer = 0;
  int end_layer = 0;

  // If set, host memory that has taken the raw logits once the step is collected: a row of
  // vocab_size for each of its results, in their order.
  float* logits = nullptr;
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
