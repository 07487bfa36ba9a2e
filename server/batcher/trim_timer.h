#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "server/batcher/outbox.h"

namespace spillway {

// Says when to give memory back: once the cache has stayed below half of its peak for `delay`.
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
