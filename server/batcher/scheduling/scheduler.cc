#include "server/batcher/scheduling/scheduler.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace spillway {
namespace {

// Nothing signals that a reader has caught up or that memory has come free, so both are polled.
constexpr BatchClock::duration kPollInterval = std::chrono::milliseconds(10);
constexpr BatchClock::duration kIdleInterval = std::chrono::hours(1);

}  // namespace

Scheduler::Scheduler(Engine& engine, const BatcherOptions& options, StepRunner::Clock clock,
                     StepRunner::OnEnd on_end)
    : engine_(engine),
      options_(options),
      clock_(std::move(clock)),
      state_tokens_(engine.limits().state_tokens),
      cache_capacity_(std::max<int64_t>(engine.spare_tokens(), 1)),
      pool_(engine, options, counters_.preemptions),
      runner_(engine, pool_, counters_, clock_, std::move(on_end)),
      admission_(engine, pool_, runner_),
      chooser_(engine.limits(), pool_.split_step()),
      trim_timer_(options.trim_delay) {}

void Scheduler::Add(std::unique_ptr<Sequence> sequence) {
  if (sequence->complete()) {
    runner_.PostStart(*sequence);
    runner_.End(*sequence, {EndReason::kLength});
  } else {
    pool_.Add(std::move(sequence));
  }
}

absl::StatusOr<BatchClock::duration> Scheduler::Advance() {
  SPILLWAY_RETURN_IF_ERROR(TrimIfDue());
  if (shortage_timer_.TakeExpiry(clock_())) pool_.backoff() = {};
  PollClients();
  pool_.RemoveEnded();
  SPILLWAY_RETURN_IF_ERROR(admission_.Admit());
  // With recurrent states, a constrained sequence needs its mask to take a step, and the mask needs
  // the token in flight. Collect that first, or the next step would leave the sequence out.
  if (state_tokens_ > 0 && std::ranges::any_of(pool_.sequences(), &Sequence::mask_needs_result)) {
    SPILLWAY_RETURN_IF_ERROR(runner_.CollectOldest());
    return BatchClock::duration::zero();
  }
  if (const auto wait = TimeToWaitForMasks(); wait > BatchClock::duration::zero()) return wait;
  SPILLWAY_ASSIGN_OR_RETURN(const bool submitted, SubmitStep());
  UpdateUsage();
  if (!runner_.idle()) {
    if (!submitted || runner_.full()) SPILLWAY_RETURN_IF_ERROR(runner_.CollectOldest());
    return BatchClock::duration::zero();
  }
  if (!pool_.sequences().empty()) return kPollInterval;
  starved_since_.reset();
  const auto due = trim_timer_.due();
  return due ? std::max(*due - clock_(), BatchClock::duration::zero()) : kIdleInterval;
}

// Acts on new masks, cancellations and full outboxes.
void Scheduler::PollClients() {
  const auto now = clock_();
  for (const auto& sequence : pool_.sequences()) {
    if (sequence->ended) continue;
    sequence->masks().Poll();
    if (sequence->outbox().cancelled()) {
      runner_.End(*sequence,
                  {EndReason::kCancelled, absl::CancelledError("the request was cancelled")});
    } else if (!sequence->outbox().full()) {
      sequence->stalled_since.reset();
    } else if (!sequence->stalled_since) {
      sequence->stalled_since = now;
    } else if (now - *sequence->stalled_since >= options_.stall_timeout) {
      const std::chrono::duration<double> timeout = options_.stall_timeout;
      runner_.End(*sequence,
                  {EndReason::kStalled,
                   absl::DeadlineExceededError(fmt::format(
                       "the client read nothing for {:g} s; read the stream as it arrives",
                       timeout.count()))});
    }
  }
}

BatchClock::duration Scheduler::TimeToWaitForMasks() {
  BatchClock::duration longest{};
  if (state_tokens_ == 0) return longest;
  const auto now = clock_();
  for (const auto& sequence : pool_.sequences()) {
    if (!sequence->runnable()) continue;
    longest = std::max(longest, sequence->masks().TimeToWait(now, options_.mask_timeout));
  }
  return longest;
}

// Returns false if there is nothing to run, or no memory to run it in.
absl::StatusOr<bool> Scheduler::SubmitStep() {
  chooser_.BeginTurn(clock_());
  while (true) {
    if (state_tokens_ > 0 && chooser_.must_restart_split()) pool_.AbandonSplitStep();
    chooser_.Choose(pool_.sequences(), pool_.backoff().max_prompt_tokens);
    if (chooser_.members().empty()) return false;
    if (runner_.Submit(chooser_)) break;
    chooser_.MarkRefused();
    if (!runner_.idle()) {
      SPILLWAY_RETURN_IF_ERROR(runner_.CollectAll());
    } else if (!BackOff()) {
      WaitForMemory(*chooser_.members().front());
      return false;
    }
  }
  chooser_.MarkSubmitted();
  starved_since_.reset();
  return true;
}

// Makes the next attempt need less memory. Returns false once a single sequence is left with the
// smallest step.
bool Scheduler::BackOff() {
  shortage_timer_.MarkShortage(clock_());
  const int smallest = std::max(1, engine_.limits().min_step_tokens);
  if (chooser_.can_wait()) {
    // Let the split step finish, and halve the next, so that this step fits between its parts.
    pool_.backoff().max_prompt_tokens = std::max(smallest, pool_.split_step().tokens() / 2);
    return true;
  }
  if (pool_.FreeSlotsOfEnded()) return true;
  if (chooser_.prompt_tokens() > smallest) {
    pool_.backoff().max_prompt_tokens = std::max(smallest, chooser_.prompt_tokens() / 2);
    return true;
  }
  if (pool_.PreemptStalled()) return true;
  const bool can_preempt = pool_.slots_held() > 1;
  if (can_preempt) {
    const Owner youngest = pool_.Youngest(std::nullopt).owner();
    pool_.Preempt(pool_.Youngest(pool_.slot_shares().FindVictim(youngest, 0)));
  }
  pool_.backoff().admission_paused = true;  // set last, since freeing a slot clears it
  return can_preempt;
}

// The timeout counts from the last step of any sequence, so that a long queue does not fail one
// timeout at a time.
void Scheduler::WaitForMemory(Sequence& sequence) {
  const auto now = clock_();
  pool_.backoff().max_prompt_tokens = kUnlimitedTokens;  // all of the memory may come back
  if (!starved_since_) starved_since_ = now;
  if (now - *starved_since_ < options_.memory_timeout) return;
  runner_.End(sequence,
              {EndReason::kOutOfMemory,
               absl::ResourceExhaustedError("the device has no memory left for this request; "
                                            "close other programs that use it, and retry")});
}

absl::Status Scheduler::TrimIfDue() {
  const auto due = trim_timer_.due();
  if (!due || clock_() < *due || pool_.split_step().active()) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(runner_.CollectAll());
  engine_.Trim();
  trim_timer_.MarkTrimmed();
  UpdateUsage();
  return absl::OkStatus();
}

void Scheduler::EndAll(const absl::Status& cause) {
  for (const auto& sequence : pool_.sequences()) {
    if (!sequence->ended) runner_.PostEnding(*sequence, {EndReason::kUnavailable, cause});
  }
}

absl::Status Scheduler::Drain() {
  pool_.FreeSlotsOfEnded();
  return runner_.CollectAll();
}

void Scheduler::UpdateUsage() {
  int running = 0;
  int64_t held_tokens = pool_.split_step().tokens();
  for (const auto& sequence : pool_.sequences()) {
    if (sequence->slot < 0) continue;
    if (sequence->runnable()) ++running;
    held_tokens += sequence->computed_tokens() + state_tokens_;
  }
  counters_.running = running;
  const int64_t taken =
      std::clamp<int64_t>(cache_capacity_ - engine_.spare_tokens(), 0, cache_capacity_);
  counters_.cache_usage = static_cast<double>(taken) / static_cast<double>(cache_capacity_);
  trim_timer_.Observe(held_tokens, clock_());
}

}  // namespace spillway
