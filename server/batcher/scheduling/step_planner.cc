#include "server/batcher/scheduling/step_planner.h"

#include <algorithm>

#include "base/sizes.h"

namespace spillway {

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

}  // namespace spillway
