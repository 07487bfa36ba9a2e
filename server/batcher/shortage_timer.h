#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "server/batcher/outbox.h"

namespace spillway {

// Says when to forget a shortage of memory, which another process may have caused and ended
// unseen. Finding that it is still there costs a preemption, so each relapse doubles the wait.
class ShortageTimer {
 public:
  static constexpr std::chrono::seconds kShortestWait{2};
  static constexpr std::chrono::seconds kLongestWait{32};

  void MarkShortage(BatchClock::time_point now) {
    if (!due_) {
      const bool relapse = lapsed_ && now - *lapsed_ < kLongestWait;
      wait_ = relapse ? std::min(2 * wait_, kLongestWait) : kShortestWait;
    }
    due_ = now + wait_;
  }

  // True once for each run of shortages, when the wait after its last is over.
  bool TakeLapse(BatchClock::time_point now) {
    if (!due_ || now < *due_) return false;
    lapsed_ = due_;
    due_.reset();
    return true;
  }

 private:
  std::chrono::seconds wait_ = kShortestWait;
  std::optional<BatchClock::time_point> due_;
  std::optional<BatchClock::time_point> lapsed_;
};

}  // namespace spillway
