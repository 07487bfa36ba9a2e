#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/scheduling/sequence_pool.h"
#include "server/batcher/scheduling/step_chooser.h"

namespace spillway {

// These are safe to read on any thread. Each total rises before the outbox concerned is posted to.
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

// Submits steps, collects them, and posts each sequence's start, tokens and ending to its outbox.
class StepRunner {
 public:
  using Clock = std::function<BatchClock::time_point()>;
  using OnEnd = std::function<void(const Sequence&)>;  // runs before the ending is posted

  StepRunner(Engine& engine, SequencePool& pool, SchedulerCounters& counters, Clock clock,
             OnEnd on_end);

  [[nodiscard]] bool idle() const { return in_flight_ == 0; }
  [[nodiscard]] bool full() const { return in_flight_ == steps_.size(); }

  // Submits the chosen step. Returns false if the engine has no room for it.
  [[nodiscard]] bool Submit(const StepChooser& chosen);
  absl::Status CollectOldest();
  absl::Status CollectAll();

  void PostStart(Sequence& sequence);
  // End frees the slot too. PostEnding makes no call to the engine, which may have failed.
  void End(Sequence& sequence, Ending ending, std::optional<OutputToken> last = {});
  void PostEnding(Sequence& sequence, Ending ending, std::optional<OutputToken> last = {});

 private:
  Engine& engine_;
  SequencePool& pool_;
  SchedulerCounters& counters_;
  const Clock clock_;
  const OnEnd on_end_;
  std::vector<std::vector<Sequence*>> steps_;  // who awaits each step's results, oldest first
  size_t in_flight_ = 0;                       // the rest of steps_ are spare buffers
};

}  // namespace spillway
