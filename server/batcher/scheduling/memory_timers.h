#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>

#include "server/batcher/outbox.h"

namespace spillway {

// Says when to stop backing off after a shortage of memory, which another process may have ended
// unseen. Finding that it is still there costs a preemption, so each recurrence doubles the wait.
class ShortageTimer {
 public:
  static constexpr std::chrono::seconds kShortestWait{2};
  static constexpr std::chrono::seconds kLongestWait{32};

  void MarkShortage(BatchClock::time_point now) {
    if (!due_) {
      const bool recurs = expired_ && now - *expired_ < kLongestWait;
      wait_ = recurs ? std::min(2 * wait_, kLongestWait) : kShortestWait;
    }
    due_ = now + wait_;
  }

  // Returns true once for each run of shortages, when the wait after its last is over.
  bool TakeExpiry(BatchClock::time_point now) {
    if (!due_ || now < *due_) return false;
    expired_ = due_;
    due_.reset();
    return true;
  }

 private:
  std::chrono::seconds wait_ = kShortestWait;
  std::optional<BatchClock::time_point> due_;
  std::optional<BatchClock::time_point> expired_;
};

// Says when to unmap spare memory: once the cache has stayed below half of its peak for `delay`.
// An idle engine is the extreme case.
class TrimTimer {
 public:
  explicit TrimTimer(BatchClock::duration delay) : delay_(delay) {}

  void Observe(int64_t cached_tokens, BatchClock::time_point now) {
    peak_ = std::max(peak_, cached_tokens);
    if (2 * cached_tokens >= peak_) {
      due_.reset();
    } else if (!due_) {
      due_ = now + delay_;
    }
  }

  void MarkTrimmed() {
    peak_ = 0;
    due_.reset();
  }

  [[nodiscard]] std::optional<BatchClock::time_point> due() const { return due_; }

 private:
  BatchClock::duration delay_;
  int64_t peak_ = 0;
  std::optional<BatchClock::time_point> due_;
};

}  // namespace spillway
