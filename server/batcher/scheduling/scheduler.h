#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "engine/runtime/engine.h"
#include "server/batcher/batcher_options.h"
#include "server/batcher/scheduling/admission.h"
#include "server/batcher/scheduling/memory_timers.h"
#include "server/batcher/scheduling/sequence_pool.h"
#include "server/batcher/scheduling/step_chooser.h"
#include "server/batcher/scheduling/step_runner.h"

namespace spillway {

// The engine's loop: admits sequences, chooses a step, runs it, and backs off when memory is short.
// It has no thread or clock of its own. One thread makes all calls but slot_count() and counters().
class Scheduler {
 public:
  Scheduler(Engine& engine, const BatcherOptions& options, StepRunner::Clock clock,
            StepRunner::OnEnd on_end = nullptr);

  [[nodiscard]] int slot_count() const { return pool_.slot_count(); }
  [[nodiscard]] const SchedulerCounters& counters() const { return counters_; }

  void Add(std::unique_ptr<Sequence> sequence);
  // Submits a step, collects one, or both. Returns how long the caller may sleep unless it adds a
  // sequence or a mask comes: zero while there is work. An error means that the engine has failed.
  absl::StatusOr<BatchClock::duration> Advance();

  // Makes no call to the engine, which may have failed.
  void EndAll(const absl::Status& cause);
  // After EndAll, frees every slot and waits for the steps in flight.
  absl::Status Drain();

 private:
  void PollClients();
  BatchClock::duration TimeToWaitForMasks();
  absl::StatusOr<bool> SubmitStep();
  bool BackOff();
  void WaitForMemory(Sequence& sequence);
  absl::Status TrimIfDue();
  void UpdateUsage();

  Engine& engine_;
  const BatcherOptions options_;
  const StepRunner::Clock clock_;
  const int64_t state_tokens_;
  const int64_t cache_capacity_;  // in tokens
  SchedulerCounters counters_;
  SequencePool pool_;
  StepRunner runner_;
  Admission admission_;
  StepChooser chooser_;
  TrimTimer trim_timer_;
  ShortageTimer shortage_timer_;
  std::optional<BatchClock::time_point> starved_since_;
};

}  // namespace spillway
