#pragma once

#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/sequence.h"

namespace spillway {

using SequenceList = std::span<const std::unique_ptr<Sequence>>;  // oldest first

inline constexpr int kUnlimitedTokens = std::numeric_limits<int>::max();

// What a step may take.
struct StepScope {
  // Sequences are left out unless their number of ready tokens is in this range.
  int least_ready = 1;
  int most_ready = kUnlimitedTokens;
  // Whether it takes the prompts that shun parts, to which that range does not apply.
  bool shunning_prompts = true;
  int max_prompt_tokens = kUnlimitedTokens;
  // Set for a first part. Only that may take members of the parted step, since it replaces it.
  int end_layer = 0;
};

// Chooses the tokens of one step: one for each decoding sequence, and a share of the prompts.
// Its buffers are reused from step to step.
class StepPlanner {
 public:
  explicit StepPlanner(const EngineLimits& limits) : limits_(limits) {}

  void Plan(SequenceList sequences, const StepScope& scope);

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
