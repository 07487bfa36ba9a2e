#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/sequence.h"

namespace spillway {

// Chooses the tokens of one step: one for each decoding sequence, and a share of the prompts.
// Its buffers are reused from step to step.
class StepPlanner {
 public:
  explicit StepPlanner(const EngineLimits& limits) : limits_(limits) {}

  // `sequences` are oldest first; those without a slot and those stalled are left out.
  void Plan(std::span<const std::unique_ptr<Sequence>> sequences, int max_prompt_tokens);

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
