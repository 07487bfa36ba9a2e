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
  // How many tokens the engine already has. After a late mask it goes back, and the later tokens
  // are forgotten. It may not go back if the model has recurrent states.
  int first_position = 0;
  std::span<const int32_t> tokens;  // not empty; kTokenInFlight may only stand alone

  // To score a prompt, entry i is the token after tokens[i]. It may be shorter than `tokens`.
  std::span<const int32_t> scored_tokens;
  bool samples = false;  // whether to draw a token after the last of `tokens`
  // The engine sets forced_token, slot, count_slot_token and the range of adjustments.
  // top_logprobs applies to scored tokens too.
  SampleRow sampling;
  std::span<const TokenAdjustment> adjustments;
};

// A slot appears at most once.
struct StepPlan {
  std::vector<SequenceStep> sequences;

  // If EngineLimits::layers_per_part allows it, a step may be split by layers into parts, with
  // whole steps of other slots between them. Each part submits the same sequences for the layers
  // from where the last part ended, and only the final one has results. An `end_layer` of 0 means
  // all layers. A split step may not hold kTokenInFlight.
  //
  // Only one step can be split at a time. Releasing any of its slots, or starting another split
  // step, abandons it. Its other sequences may then be submitted again from the same positions,
  // unless they have recurrent states: some layers of those have advanced, so release the slots.
  int first_layer = 0;
  int end_layer = 0;

  // If set, the raw logits are in this host memory once the step is collected: a row of
  // vocab_size for each of the step's results, in their order.
  float* logits = nullptr;
};

struct SequenceResult {
  std::vector<SampleResult> tokens;  // one for each scored token, then one for the drawn token
};

struct StepResult {
  std::vector<SequenceResult> sequences;  // in the plan's order
};

}  // namespace spillway
