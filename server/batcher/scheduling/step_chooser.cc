#include "server/batcher/scheduling/step_chooser.h"

#include <algorithm>
#include <utility>

#include "base/sizes.h"

namespace spillway {
namespace {

// A prompt that arrives during a split step, and that this many mixed steps can prefill, does not
// wait for the next split step.
constexpr int kMaxStepsOfShortPrompt = 4;
// A single token is a decode step, whether or not it ends a prompt.
constexpr int kShortestPrompt = 2;

}  // namespace

void StepPlanner::Plan(SequenceList sequences, const StepFilter& filter) {
  plan_.end_layer = filter.end_layer;
  plan_.sequences.clear();
  members_.clear();
  prefilling_.clear();
  prompt_tokens_ = 0;
  for (const auto& sequence : sequences) {
    if (!sequence->runnable() || (sequence->in_split_step && filter.end_layer == 0)) continue;
    const int ready = sequence->ready_tokens();
    const bool in_range = ready >= filter.min_ready && ready <= filter.max_ready;
    if (sequence->needs_whole_steps && ready > 1 ? !filter.takes_whole_step_prompts : !in_range)
      continue;
    if (ready == 1) Add(*sequence, 1);
    if (ready > 1) prefilling_.push_back(sequence.get());
  }
  if (prefilling_.empty()) return;
  const int worthwhile = members_.empty() ? limits_.max_step_tokens : limits_.max_mixed_step_tokens;
  SharePrefill(std::max(1, std::min(worthwhile, filter.max_prompt_tokens)));
}

// The prompts nearest their end go first, so a short one never waits for a long one. Half of the
// budget is reserved for the oldest, so a stream of short ones cannot hold it up either.
void StepPlanner::SharePrefill(int budget) {
  const Sequence* oldest = prefilling_.front();
  int reserved = std::min(oldest->chunk_tokens(), CeilDiv(budget, 2));
  std::stable_sort(prefilling_.begin(), prefilling_.end(), [](Sequence* left, Sequence* right) {
    return left->ready_tokens() < right->ready_tokens();
  });
  for (Sequence* sequence : prefilling_) {
    if (sequence == oldest) reserved = 0;
    const int count = std::min(sequence->chunk_tokens(), budget - prompt_tokens_ - reserved);
    if (count == 0) continue;
    Add(*sequence, count);
    prompt_tokens_ += count;
  }
}

void StepPlanner::Add(Sequence& sequence, int count) {
  plan_.sequences.push_back(sequence.PlanStep(count));
  members_.push_back(&sequence);
}

void StepChooser::BeginTurn(BatchClock::time_point now) {
  constexpr BatchClock::duration kEven{};
  const auto took = std::max(now - std::exchange(turn_began_, now), BatchClock::duration(1));
  if (submitted_ == Kind::kWhole) {
    parts_lead_ = kEven;
  } else if (submitted_ == Kind::kBetween) {
    parts_lead_ -= took;
  } else if (submitted_) {
    parts_lead_ = std::min(parts_lead_, kEven) + took;  // unused time is not carried over
  }
  submitted_.reset();
  ceiling_ = kUnlimitedTokens;
  room_for_short_prompts_ = room_between_parts_ = true;
}

void StepChooser::Choose(SequenceList sequences, int max_prompt_tokens) {
  max_prompt_tokens = std::min(max_prompt_tokens, ceiling_);
  int shortest_split = kShortestPrompt;
  int longest_mixed = kMaxStepsOfShortPrompt * limits_.max_mixed_step_tokens;
  if (!split_.active()) {
    const std::optional<int> shortest = ShortestPromptToSplit(sequences, max_prompt_tokens);
    if (!shortest) {
      kind_ = Kind::kWhole;
      planner_.Plan(sequences, {.max_prompt_tokens = max_prompt_tokens});
      return;
    }
    shortest_split = *shortest;
    longest_mixed = *shortest - 1;
  }

  if (PlanBetweenParts(sequences, longest_mixed, max_prompt_tokens)) {
    kind_ = Kind::kBetween;
  } else if (split_.active() && !must_restart_split()) {
    kind_ = Kind::kLaterPart;
  } else {
    kind_ = Kind::kFirstPart;
    planner_.Plan(sequences, {.min_ready = shortest_split,
                              .takes_whole_step_prompts = false,
                              .max_prompt_tokens = max_prompt_tokens,
                              .end_layer = EndOfPart(0)});
  }
}

// Prompts that one mixed step can prefill together stay out, and so do not wait for the long ones.
std::optional<int> StepChooser::ShortestPromptToSplit(SequenceList sequences,
                                                      int max_prompt_tokens) const {
  const int mixed = limits_.max_mixed_step_tokens;
  if (limits_.layers_per_part == 0 || max_prompt_tokens <= mixed) return std::nullopt;
  int64_t short_tokens = 0;
  bool any_long = false;
  for (const auto& sequence : sequences) {
    const int ready = sequence->runnable() ? sequence->ready_tokens() : 0;
    if (ready < kShortestPrompt || sequence->needs_whole_steps) continue;
    any_long = any_long || ready > mixed;
    if (ready <= mixed) short_tokens += ready;
  }
  if (short_tokens > mixed) return kShortestPrompt;
  return any_long ? std::optional(mixed + 1) : std::nullopt;
}

// Returns false if it is the parts' turn, or nothing else can run.
bool StepChooser::PlanBetweenParts(SequenceList sequences, int longest_prompt,
                                   int max_prompt_tokens) {
  if (parts_lead_ < BatchClock::duration::zero() || !room_between_parts_) return false;
  planner_.Plan(sequences,
                {.max_ready = room_for_short_prompts_ ? longest_prompt : 1,
                 .takes_whole_step_prompts = room_for_short_prompts_,
                 .max_prompt_tokens = std::min(max_prompt_tokens, limits_.max_mixed_step_tokens)});
  return !planner_.members().empty();
}

// Each restart is smaller than the last, so refusals cannot undo a prompt's work for ever.
void StepChooser::MarkRefused() {
  if (kind_ == Kind::kLaterPart) {
    ceiling_ = std::max({1, limits_.min_step_tokens, split_.tokens() / 2});
  } else if (can_wait()) {
    room_for_short_prompts_ = false;
    room_between_parts_ = planner_.prompt_tokens() > 0;
  }
}

void StepChooser::MarkSubmitted() {
  submitted_ = kind_;
  if (kind_ == Kind::kWhole || kind_ == Kind::kBetween) return;
  if (has_results()) {
    split_.Clear();
    return;
  }
  const int next_layer = plan().end_layer;
  if (kind_ == Kind::kFirstPart) split_.Begin(planner_.plan(), planner_.members());
  split_.SetNextLayers(next_layer, EndOfPart(next_layer));
}

const StepPlan& StepChooser::plan() const {
  return kind_ == Kind::kLaterPart ? split_.next_part() : planner_.plan();
}

const std::vector<Sequence*>& StepChooser::members() const {
  return kind_ == Kind::kLaterPart ? split_.members() : planner_.members();
}

int StepChooser::prompt_tokens() const {
  return kind_ == Kind::kLaterPart ? split_.tokens() : planner_.prompt_tokens();
}

bool StepChooser::has_results() const {
  return plan().end_layer == 0 || plan().end_layer == limits_.layers;
}

int StepChooser::EndOfPart(int first_layer) const {
  return std::min(first_layer + limits_.layers_per_part, limits_.layers);
}

}  // namespace spillway
