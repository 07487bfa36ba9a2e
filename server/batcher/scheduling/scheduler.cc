#include "server/batcher/scheduling/scheduler.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace spillway {
namespace {

// Readers catching up and memory coming free do not announce themselves.
constexpr BatchClock::duration kPollInterval = std::chrono::milliseconds(10);
constexpr BatchClock::duration kIdleInterval = std::chrono::hours(1);

// kTokenInFlight reaches back only one step, and so not across a part.
int MostStepsInFlight(const EngineLimits& limits) {
  return limits.layers_per_part > 0 ? 1 : std::clamp(limits.max_steps_in_flight, 1, 2);
}

}  // namespace

Scheduler::Scheduler(Engine& engine, const BatcherOptions& options,
                     std::function<BatchClock::time_point()> clock,
                     std::function<void(const Sequence&)> on_end)
    : engine_(engine),
      options_(options),
      clock_(std::move(clock)),
      on_end_(std::move(on_end)),
      slot_count_(std::min(options.max_batch, engine.limits().max_sequences)),
      state_tokens_(engine.limits().state_tokens),
      cache_capacity_(std::max<int64_t>(engine.spare_tokens(), 1)),
      chooser_(engine.limits()),
      prefixes_(engine, options.prefix_cache),
      steps_(MostStepsInFlight(engine.limits())),
      trim_timer_(options.trim_delay) {
  SPILLWAY_CHECK(slot_count_ > 0);
  for (int slot = slot_count_ - 1; slot >= 0; --slot) free_slots_.push_back(slot);
}

void Scheduler::Add(std::unique_ptr<Sequence> sequence) {
  if (sequence->complete()) {
    MarkStarted(*sequence);
    End(*sequence, {EndReason::kLength});
  } else {
    sequences_.push_back(std::move(sequence));
  }
}

absl::StatusOr<BatchClock::duration> Scheduler::Advance() {
  SPILLWAY_RETURN_IF_ERROR(TrimIfDue());
  ForgetOldShortage();
  Sweep();
  SPILLWAY_RETURN_IF_ERROR(Admit());
  // Where every draw waits for its mask, a step that was queued ahead would have to leave it out.
  if (state_tokens_ > 0 && std::ranges::any_of(sequences_, &Sequence::mask_needs_result)) {
    SPILLWAY_RETURN_IF_ERROR(CollectOldest());
    return BatchClock::duration::zero();
  }
  if (const auto patience = PatienceForMasks(); patience > BatchClock::duration::zero()) {
    return patience;
  }
  SPILLWAY_ASSIGN_OR_RETURN(const bool submitted, SubmitStep());
  TakeStock();
  if (steps_in_flight_ > 0) {
    if (!submitted || steps_in_flight_ == steps_.size()) SPILLWAY_RETURN_IF_ERROR(CollectOldest());
    return BatchClock::duration::zero();
  }
  if (!sequences_.empty()) return kPollInterval;
  starved_since_.reset();
  const auto due = trim_timer_.due();
  return due ? std::max(*due - clock_(), BatchClock::duration::zero()) : kIdleInterval;
}

void Scheduler::ForgetOldShortage() {
  if (!shortage_timer_.TakeLapse(clock_())) return;
  max_prompt_tokens_ = kUnlimitedTokens;
  crowded_ = false;
}

// Acts on what the readers have done since the last step.
void Scheduler::Sweep() {
  const auto now = clock_();
  for (const auto& sequence : sequences_) {
    if (sequence->ended) continue;
    sequence->guidance().NoticeMasks();
    if (sequence->outbox().cancelled()) {
      End(*sequence, {EndReason::kCancelled, absl::CancelledError("the request was cancelled")});
    } else if (!sequence->outbox().full()) {
      sequence->stalled_since.reset();
    } else if (!sequence->stalled_since) {
      sequence->stalled_since = now;
    } else if (now - *sequence->stalled_since >= options_.stall_timeout) {
      const std::chrono::duration<double> timeout = options_.stall_timeout;
      End(*sequence, {EndReason::kStalled,
                      absl::DeadlineExceededError(fmt::format(
                          "the client read nothing for {:g} s; read the stream as it arrives",
                          timeout.count()))});
    }
  }
  if (!chooser_.parted().under_way() || chooser_.parted().deserted()) FreeSlotsOfEnded();
  std::optional<Owner> served;
  std::erase_if(sequences_, [&](const auto& sequence) {
    const bool over = sequence->ended && sequence->slot < 0 && !sequence->in_flight();
    if (over && sequence->started) served = sequence->owner();
    return over;
  });
  if (served) SendToBackIfServed(*served);
}

BatchClock::duration Scheduler::PatienceForMasks() {
  BatchClock::duration longest{};
  if (state_tokens_ == 0) return longest;
  const auto now = clock_();
  for (const auto& sequence : sequences_) {
    if (!sequence->runnable()) continue;
    longest = std::max(longest, sequence->guidance().Patience(now, options_.mask_timeout));
  }
  return longest;
}

// False if there is nothing to run, or no memory to run it in.
absl::StatusOr<bool> Scheduler::SubmitStep() {
  chooser_.BeginTurn(clock_());
  while (true) {
    if (state_tokens_ > 0 && chooser_.outgrown()) AbandonParts();
    chooser_.Choose(sequences_, max_prompt_tokens_);
    if (chooser_.members().empty()) return false;
    if (engine_.Submit(chooser_.plan())) break;
    chooser_.MarkRefused();
    if (steps_in_flight_ > 0) {
      SPILLWAY_RETURN_IF_ERROR(CollectAll());
    } else if (!MakeRoom()) {
      WaitForMemory(*chooser_.members().front());
      return false;
    }
  }
  RecordSubmitted();
  return true;
}

void Scheduler::RecordSubmitted() {
  for (Sequence* member : chooser_.members()) MarkStarted(*member);
  std::vector<Sequence*>& awaiting = steps_[steps_in_flight_++];
  awaiting.clear();
  if (chooser_.has_results()) {
    awaiting = chooser_.members();
    for (size_t i = 0; i < awaiting.size(); ++i) {
      awaiting[i]->MarkSubmitted(chooser_.plan().sequences[i]);
      prefixes_.Remember(*awaiting[i]);
    }
    ++counters_.steps;
  }
  chooser_.MarkSubmitted();
  starved_since_.reset();
}

// False once a single sequence is left with the smallest step.
bool Scheduler::MakeRoom() {
  shortage_timer_.MarkShortage(clock_());
  const int smallest = std::max(1, engine_.limits().min_step_tokens);
  if (chooser_.can_wait()) {
    // So that the next parted step leaves room.
    max_prompt_tokens_ = std::max(smallest, chooser_.parted().tokens() / 2);
    return true;
  }
  if (FreeSlotsOfEnded()) return true;
  if (chooser_.prompt_tokens() > smallest) {
    max_prompt_tokens_ = std::max(smallest, chooser_.prompt_tokens() / 2);
    return true;
  }
  if (PreemptStalled()) return true;
  crowded_ = true;
  if (slots_held() == 1) return false;
  Sequence* youngest = YoungestOf(std::nullopt);
  const std::optional<Owner> richer = held_slots_.FindVictim(youngest->owner(), 0);
  Preempt(richer ? *YoungestOf(richer) : *youngest);
  return true;
}

// The clock runs from the last step that anybody got, so a long queue does not fail one timeout
// at a time.
void Scheduler::WaitForMemory(Sequence& sequence) {
  const auto now = clock_();
  max_prompt_tokens_ = kUnlimitedTokens;  // whoever took the memory may give all of it back
  if (!starved_since_) starved_since_ = now;
  if (now - *starved_since_ < options_.memory_timeout) return;
  End(sequence, {EndReason::kOutOfMemory,
                 absl::ResourceExhaustedError("the device has no memory left for this request; "
                                              "close other programs that use it, and retry")});
}

absl::Status Scheduler::CollectOldest() {
  SPILLWAY_ASSIGN_OR_RETURN(const StepResult result, engine_.Collect());
  const auto now = clock_();
  const std::vector<Sequence*>& members = steps_.front();
  SPILLWAY_CHECK(members.empty() || result.sequences.size() == members.size());
  for (size_t i = 0; i < members.size(); ++i) {
    auto [token, ending, mask_was_late] = members[i]->Absorb(result.sequences[i], now);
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
  --steps_in_flight_;
  return absl::OkStatus();
}

absl::Status Scheduler::CollectAll() {
  while (steps_in_flight_ > 0) SPILLWAY_RETURN_IF_ERROR(CollectOldest());
  return absl::OkStatus();
}

absl::Status Scheduler::TrimIfDue() {
  const auto due = trim_timer_.due();
  if (!due || clock_() < *due || chooser_.parted().under_way()) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(CollectAll());
  engine_.Trim();
  trim_timer_.MarkTrimmed();
  TakeStock();
  return absl::OkStatus();
}

void Scheduler::EndAll(const absl::Status& cause) {
  for (const auto& sequence : sequences_) {
    if (!sequence->ended) PostEnding(*sequence, {EndReason::kUnavailable, cause}, std::nullopt);
  }
}

void Scheduler::MarkStarted(Sequence& sequence) {
  if (std::exchange(sequence.started, true)) return;
  counters_.prompt_tokens += sequence.prompt_size();
  counters_.cached_tokens += sequence.cached_tokens();
  if (TokenCounts* counts = sequence.counts()) {
    counts->prompt += sequence.prompt_size();
    counts->cached += sequence.cached_tokens();
  }
  sequence.outbox().PostStart(clock_(), sequence.cached_tokens());
}

void Scheduler::End(Sequence& sequence, Ending ending, std::optional<OutputToken> last) {
  // Releasing a slot of the parted step would throw away the other members' layers.
  if (sequence.slot >= 0 && !sequence.in_parts) {
    FreeSlot(sequence);
    crowded_ = false;
  }
  PostEnding(sequence, std::move(ending), std::move(last));
}

void Scheduler::PostEnding(Sequence& sequence, Ending ending, std::optional<OutputToken> last) {
  sequence.ended = true;
  sequence.guidance().Close();
  if (on_end_) on_end_(sequence);
  ++counters_.ended;
  sequence.outbox().Post(std::move(last), std::move(ending));
}

void Scheduler::TakeStock() {
  int running = 0;
  int64_t cached_tokens = chooser_.parted().tokens();
  for (const auto& sequence : sequences_) {
    if (sequence->slot < 0) continue;
    if (sequence->runnable()) ++running;
    cached_tokens += sequence->cached_tokens() + state_tokens_;
  }
  counters_.running = running;
  const int64_t taken =
      std::clamp<int64_t>(cache_capacity_ - engine_.spare_tokens(), 0, cache_capacity_);
  counters_.cache_usage = static_cast<double>(taken) / static_cast<double>(cache_capacity_);
  trim_timer_.Observe(cached_tokens, clock_());
}

}  // namespace spillway
