#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <utility>

#include "base/progress.h"
#include "base/ticker.h"

namespace spillway {

// Detects work that has made no progress for a timeout, at most a sixteenth of it late.
class StepWatchdog {
 public:
  // `on_stuck` runs on the watchdog's thread, once for each piece of work that is stuck.
  StepWatchdog(std::chrono::nanoseconds timeout, std::function<void()> on_stuck)
      : on_stuck_(std::move(on_stuck)), ticker_(timeout / kTicks, [this] { Tick(); }) {}

  // Runs `work`, and returns its result. Calls must not overlap.
  template <typename Work>
  auto Watch(const Work& work) {
    ++turn_;
    auto result = work();
    ++turn_;
    return result;
  }

  // Its own thread calls this this many times in each timeout.
  static constexpr int kTicks = 16;
  void Tick() {
    const uint64_t turn = turn_;
    const uint64_t progress = turn + ProgressCount();
    if (std::exchange(seen_progress_, progress) != progress) {
      idle_ticks_ = 0;
    } else if (turn % 2 == 1 && ++idle_ticks_ == kTicks) {
      on_stuck_();
    }
  }

 private:
  const std::function<void()> on_stuck_;
  std::atomic<uint64_t> turn_ = 0;  // odd during work
  uint64_t seen_progress_ = 0;
  int64_t idle_ticks_ = 0;
  Ticker ticker_;
};

}  // namespace spillway
