#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <utility>

#include "server/batcher/ticker.h"

namespace spillway {

// Notices work that outlasts a timeout, at most a sixteenth of it late.
class StepWatchdog {
 public:
  // `on_stuck` runs on the watchdog's thread, once for each piece of work that is stuck.
  StepWatchdog(std::chrono::nanoseconds timeout, std::function<void()> on_stuck)
      : on_stuck_(std::move(on_stuck)), ticker_(timeout / kTicks, [this] { Look(); }) {}

  // Runs `work`, and returns its result. Calls must not overlap.
  template <typename Work>
  auto Watch(const Work& work) {
    ++turn_;
    auto result = work();
    ++turn_;
    return result;
  }

 private:
  static constexpr int kTicks = 16;

  void Look() {
    const uint64_t turn = turn_;
    if (std::exchange(seen_turn_, turn) != turn) {
      ticks_in_turn_ = 0;
    } else if (turn % 2 == 1 && ++ticks_in_turn_ == kTicks) {
      on_stuck_();
    }
  }

  const std::function<void()> on_stuck_;
  std::atomic<uint64_t> turn_ = 0;  // odd during work
  uint64_t seen_turn_ = 0;
  int64_t ticks_in_turn_ = 0;
  Ticker ticker_;
};

}  // namespace spillway
