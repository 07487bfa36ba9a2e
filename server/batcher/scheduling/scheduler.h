#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/batcher_options.h"
#include "server/batcher/scheduling/prefix_sharing.h"
#include "server/batcher/scheduling/step_chooser.h"
#include "server/batcher/sequence.h"
#include "server/batcher/shortage_timer.h"
#include "server/batcher/trim_timer.h"

namespace spillway {

// Safe to read on any thread. The totals rise before the outbox concerned hears the news.
struct SchedulerCounters {
  std::atomic<int> running = 0;         // as of the last step submitted
  std::atomic<double> cache_usage = 0;  // likewise
  std::atomic<uint64_t> ended = 0;
  std::atomic<uint64_t> preemptions = 0;
  std::atomic<uint64_t> prompt_tokens = 0;
  std::atomic<uint64_t> cached_tokens = 0;
  std::atomic<uint64_t> generated_tokens = 0;
  std::atomic<uint64_t> late_masks = 0;
  std::atomic<uint64_t> steps = 0;
};

// Decides which sequences hold a slot, and keeps the engine fed. It has no thread and no clock of
// its own; one thread makes all calls but slot_count() and counters().
class Scheduler {
 public:
  // `on_end` hears of each sequence's end before its outbox does.
  Scheduler(Engine& engine, const BatcherOptions& options,
            std::function<BatchClock::time_point()> clock,
            std::function<void(const Sequence&)> on_end = nullptr);

  [[nodiscard]] int slot_count() const { return slot_count_; }
  [[nodiscard]] const SchedulerCounters& counters() const { return counters_; }

  void Add(std::unique_ptr<Sequence> sequence);

  // Submits a step, collects one, or both. Returns how long the caller may rest unless it adds a
  // sequence or a mask comes: zero while there is work. An error means that the engine has failed.
  absl::StatusOr<BatchClock::duration> Advance();

  // Waits for the steps in flight and delivers their results.
  absl::Status CollectAll();
  // Makes no call to the engine, which may have failed.
  void EndAll(const absl::Status& cause);
  // Frees the slots that ended sequences still hold, and gives up a parted step that has one.
  // False if there were none.
  bool FreeSlotsOfEnded();

 private:
  void ForgetOldShortage();
  void Sweep();
  absl::Status Admit();
  void AdmitInOrder();
  absl::Status AdmitUnderShare();
  [[nodiscard]] bool RicherCouldFree(Owner asker, int64_t tokens) const;
  void SendToBackIfServed(Owner owner);
  absl::StatusOr<bool> TakeRoomFromRicher(Sequence& sequence);
  [[nodiscard]] Sequence* YoungestOf(std::optional<Owner> owner) const;
  [[nodiscard]] int64_t UnclaimedTokens() const;
  [[nodiscard]] bool Fits(const Sequence& sequence, int64_t unclaimed) const;
  void GiveSlot(Sequence& sequence);
  BatchClock::duration PatienceForMasks();
  absl::StatusOr<bool> SubmitStep();
  void RecordSubmitted();
  bool MakeRoom();
  bool PreemptStalled();
  void Preempt(Sequence& sequence);
  void WaitForMemory(Sequence& sequence);
  absl::Status CollectOldest();
  absl::Status TrimIfDue();
  void MarkStarted(Sequence& sequence);
  void End(Sequence& sequence, Ending ending, std::optional<OutputToken> last = std::nullopt);
  void PostEnding(Sequence& sequence, Ending ending, std::optional<OutputToken> last);
  void FreeSlot(Sequence& sequence, bool preempted = false);
  void AbandonParts(const Sequence* leaving = nullptr);
  void TakeStock();
  [[nodiscard]] int slots_held() const {
    return slot_count_ - static_cast<int>(free_slots_.size());
  }

  Engine& engine_;
  const BatcherOptions options_;
  const std::function<BatchClock::time_point()> clock_;
  const std::function<void(const Sequence&)> on_end_;
  const int slot_count_;
  const int64_t state_tokens_;
  const int64_t cache_capacity_;  // tokens
  SchedulerCounters counters_;

  // Oldest first. One that has ended stays until no step, in flight or in parts, names it.
  std::vector<std::unique_ptr<Sequence>> sequences_;
  std::vector<int> free_slots_;
  FairShare held_slots_;
  StepChooser chooser_;
  PrefixSharing prefixes_;
  // Who awaits the results of each step in flight, oldest first.
  std::vector<std::vector<Sequence*>> steps_;
  size_t steps_in_flight_ = 0;  // the rest of steps_ are spare buffers
  TrimTimer trim_timer_;

  // What the last shortage of memory taught. It holds until a slot comes free or it lapses.
  ShortageTimer shortage_timer_;
  int max_prompt_tokens_ = kUnlimitedTokens;
  bool crowded_ = false;  // admit nobody
  std::optional<BatchClock::time_point> starved_since_;
};

}  // namespace spillway
