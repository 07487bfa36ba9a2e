#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/scheduling/split_step.h"
#include "server/batcher/sequence/sequence.h"

namespace spillway {

// Limits the sequences and tokens that a step may take.
struct StepFilter {
  // Sequences are left out unless their number of ready tokens is in this range.
  int min_ready = 1;
  int max_ready = kUnlimitedTokens;
  // Whether to take prompts that may not run in a split step. The range above ignores them.
  bool takes_whole_step_prompts = true;
  int max_prompt_tokens = kUnlimitedTokens;
  // The layer at which the first part of a new split step ends, or 0 for a whole step. Only a first
  // part may take members of the active split step, since it replaces that step.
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

// Chooses what the engine runs next. If the engine can split steps by layers, long prompts get a
// step of their own that runs a few layers at a time, and whole steps of everything else get half
// of the time, between its parts. Otherwise every step is whole.
//
// In each turn, call BeginTurn, then Choose until the engine accepts the plan, then MarkSubmitted.
// Call MarkRefused after each refusal.
class StepChooser {
 public:
  StepChooser(const EngineLimits& limits, SplitStep& split)
      : limits_(limits), planner_(limits), split_(split) {}

  // The time since the last turn began is charged to what that turn submitted.
  void BeginTurn(BatchClock::time_point now);
  void Choose(SequenceList sequences, int max_prompt_tokens);
  void MarkRefused();
  void MarkSubmitted();

  // These describe the choice, until MarkSubmitted.
  [[nodiscard]] const StepPlan& plan() const;
  [[nodiscard]] const std::vector<Sequence*>& members() const;  // in the plan's order
  [[nodiscard]] int prompt_tokens() const;
  [[nodiscard]] bool has_results() const;  // false for a part before the last
  // Whether it can wait for the memory that the split step holds, which is cheaper than preempting.
  [[nodiscard]] bool can_wait() const { return kind_ == Kind::kBetween && split_.active(); }
  // Whether refusals have ruled the split step out, so that the next choice starts a smaller one.
  [[nodiscard]] bool must_restart_split() const { return split_.tokens() > ceiling_; }

 private:
  enum class Kind : uint8_t { kWhole, kBetween, kFirstPart, kLaterPart };

  // Finds the length from which prompts belong in a new split step, if one is needed.
  [[nodiscard]] std::optional<int> ShortestPromptToSplit(SequenceList sequences,
                                                         int max_prompt_tokens) const;
  bool PlanBetweenParts(SequenceList sequences, int longest_prompt, int max_prompt_tokens);
  [[nodiscard]] int EndOfPart(int first_layer) const;

  EngineLimits limits_;
  StepPlanner planner_;
  SplitStep& split_;
  Kind kind_ = Kind::kWhole;

  // How much more time parts have had than the steps between them.
  BatchClock::duration parts_lead_{};
  BatchClock::time_point turn_began_;
  std::optional<Kind> submitted_;

  // What this turn's refusals have ruled out.
  int ceiling_ = kUnlimitedTokens;  // on prompt tokens; a larger split step starts again
  bool room_for_short_prompts_ = true;
  bool room_between_parts_ = true;
};

}  // namespace spillway
