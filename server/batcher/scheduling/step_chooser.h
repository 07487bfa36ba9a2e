#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "server/batcher/scheduling/parted_step.h"
#include "server/batcher/scheduling/step_planner.h"

namespace spillway {

// Chooses what the engine runs next. Where steps can be parted, long prompts get a step of their
// own, a few layers at a time, and whole steps of everything else get half of the time between its
// parts. Elsewhere every step is whole.
//
// A turn is BeginTurn, then Choose until the engine accepts the plan, then MarkSubmitted. Call
// MarkRefused after each refusal.
class StepChooser {
 public:
  explicit StepChooser(const EngineLimits& limits) : limits_(limits), planner_(limits) {}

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
  // It can wait for the memory that the parted step holds, which is cheaper than preempting.
  [[nodiscard]] bool can_wait() const { return kind_ == Kind::kBetween && parted_.under_way(); }

  [[nodiscard]] const PartedStep& parted() const { return parted_; }
  // Refusals have ruled the parted step out, so the next choice would start a smaller one.
  [[nodiscard]] bool outgrown() const { return parted_.tokens() > ceiling_; }
  // The engine abandons the parted step when one of its slots is released.
  void AbandonParts() { parted_.Clear(); }

 private:
  enum class Kind : uint8_t { kWhole, kBetween, kFirstPart, kLaterPart };

  // The size from which prompts belong in a new parted step. Empty if none is called for.
  [[nodiscard]] std::optional<int> ShortestPromptToPart(SequenceList sequences,
                                                        int max_prompt_tokens) const;
  bool PlanBetweenParts(SequenceList sequences, int longest_prompt, int max_prompt_tokens);
  [[nodiscard]] int EndOfPart(int first_layer) const;

  EngineLimits limits_;
  StepPlanner planner_;
  PartedStep parted_;
  Kind kind_ = Kind::kWhole;

  // How much more time parts have had than the steps between them.
  BatchClock::duration parts_lead_{};
  BatchClock::time_point turn_began_;
  std::optional<Kind> submitted_;

  // What this turn's refusals have ruled out.
  int ceiling_ = kUnlimitedTokens;  // on prompt tokens; a larger parted step starts again
  bool room_for_short_prompts_ = true;
  bool room_between_parts_ = true;
};

}  // namespace spillway
