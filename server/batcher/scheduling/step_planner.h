#pragma once

#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/sequence/sequence.h"

namespace spillway {

// Limits the sequences and tokens that a step may take.
struct StepFilter {
  // Sequences are left out unless their number of ready tokens is in this range.
  int min_ready = 1;
  int max_ready = kUnlimitedTokens;
  // That range does not apply to prompts with `needs_whole_steps`. This decides for them.
  bool takes_whole_step_prompts = true;
  int max_prompt_tokens = kUnlimitedTokens;
  // It is set for a first part, which alone may take the split step's members, as it replaces it.
  int end_layer = 0;
};

// Chooses the tokens of one step: one for each decoding sequence, and a share of the prompts.
// Its buffers are reused from step to step.
class StepPlanner {
 public:
  explicit StepPlanner(const EngineLimits& limits) : limits_(limits) {}

  void Plan(SequenceList sequences, const StepFilter& filter);

  [[nodiscard]] const StepPlan& plan() const { return plan_; }
  [[nodiscard]] const std::vector<Sequence*>& members() const { return members_; }  // in its order
  [[nodiscard]] int prompt_tokens() const { return prompt_tokens_; }

 private:
  void SharePrefill(int budget);
  void Add(Sequence& sequence, int count);

  EngineLimits limits_;
  StepPlan plan_;
  std::vector<Sequence*> members_;
  std::vector<Sequence*> prefilling_;
  int prompt_tokens_ = 0;
};

}  // namespace spillway
