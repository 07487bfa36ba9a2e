#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

namespace spillway {

// Calls `tick` on a thread of its own after each interval, until it is destroyed. Ticks that a
// suspended process misses are not made up, so counting them measures only the time that it ran.
class Ticker {
 public:
  Ticker(std::chrono::nanoseconds interval, std::function<void()> tick)
      : thread_([interval, tick = std::move(tick)](const std::stop_token& stop) {
          std::mutex mutex;
          std::condition_variable_any stopping;
          std::unique_lock lock(mutex);
          const auto stopped = [&stop] { return stop.stop_requested(); };
          while (!stopping.wait_for(lock, stop, interval, stopped)) tick();
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace spillway
