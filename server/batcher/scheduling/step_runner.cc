#include "server/batcher/scheduling/step_runner.h"

#include <algorithm>
#include <utility>

namespace spillway {

StepRunner::StepRunner(Engine& engine, SequencePool& pool, SchedulerCounters& counters, Clock clock,
                       OnEnd on_end)
    : engine_(engine),
      pool_(pool),
      counters_(counters),
      clock_(std::move(clock)),
      on_end_(std::move(on_end)) {
  // A step can read a token that is still on the device only from the step just before it. A part
  // of a split step could come between them, so an engine that splits steps has one in flight.
  const EngineLimits& limits = engine.limits();
  steps_.resize(limits.layers_per_part > 0 ? 1 : std::clamp(limits.max_steps_in_flight, 1, 2));
}

bool StepRunner::Submit(const StepChooser& chosen) {
  if (!engine_.Submit(chosen.plan())) return false;
  for (Sequence* member : chosen.members()) PostStart(*member);
  std::vector<Sequence*>& awaiting = steps_[in_flight_++];
  awaiting.clear();
  if (!chosen.has_results()) return true;
  awaiting = chosen.members();
  for (size_t i = 0; i < awaiting.size(); ++i) {
    awaiting[i]->MarkSubmitted(chosen.plan().sequences[i]);
    pool_.prefixes().InsertPrefix(*awaiting[i]);
  }
  ++counters_.steps;
  return true;
}

absl::Status StepRunner::CollectOldest() {
  SPILLWAY_ASSIGN_OR_RETURN(const StepResult result, engine_.Collect());
  const auto now = clock_();
  const std::vector<Sequence*>& members = steps_.front();
  SPILLWAY_CHECK(members.empty() || result.sequences.size() == members.size());
  for (size_t i = 0; i < members.size(); ++i) {
    auto [token, ending, mask_was_late] = members[i]->ApplyResult(result.sequences[i], now);
    if (token) ++counters_.generated_tokens;
    if (token && members[i]->counts() != nullptr) ++members[i]->counts()->generated;
    if (mask_was_late) ++counters_.late_masks;
    if (ending) {
      End(*members[i], *std::move(ending), std::move(token));
    } else if (token) {
      members[i]->outbox().Post(std::move(token), std::nullopt);
    }
  }
  std::rotate(steps_.begin(), steps_.begin() + 1, steps_.end());
  --in_flight_;
  return absl::OkStatus();
}

absl::Status StepRunner::CollectAll() {
  while (!idle()) SPILLWAY_RETURN_IF_ERROR(CollectOldest());
  return absl::OkStatus();
}

void StepRunner::PostStart(Sequence& sequence) {
  if (std::exchange(sequence.started, true)) return;
  const int cached_tokens = sequence.computed_tokens();
  counters_.prompt_tokens += sequence.prompt_size();
  counters_.cached_tokens += cached_tokens;
  if (TokenCounts* counts = sequence.counts()) {
    counts->prompt += sequence.prompt_size();
    counts->cached += cached_tokens;
  }
  sequence.outbox().PostStart(clock_(), cached_tokens);
}

void StepRunner::End(Sequence& sequence, Ending ending, std::optional<OutputToken> last) {
  // Freeing a slot of the split step would throw away the layers that its other members have run.
  if (sequence.slot >= 0 && !sequence.in_split_step) pool_.FreeSlot(sequence);
  PostEnding(sequence, std::move(ending), std::move(last));
}

void StepRunner::PostEnding(Sequence& sequence, Ending ending, std::optional<OutputToken> last) {
  sequence.ended = true;
  sequence.masks().Close();
  if (on_end_) on_end_(sequence);
  ++counters_.ended;
  sequence.outbox().Post(std::move(last), std::move(ending));
}

}  // namespace spillway
