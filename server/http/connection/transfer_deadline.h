#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>

namespace spillway {

// The deadline of a transfer. It may neither pause for longer than its timeout, nor fall further
// than that behind a minimum rate, so a trickle cannot keep a connection and its memory for ever.
class TransferDeadline {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr size_t kMinBytesPerSecond = 8 << 10;

  explicit TransferDeadline(Clock::duration timeout, Clock::time_point now = Clock::now())
      : timeout_(timeout), start_(now), last_advance_(now) {}

  void Advance(size_t bytes, Clock::time_point now = Clock::now()) {
    if (bytes == 0) return;
    bytes_ += bytes;
    last_advance_ = now;
  }

  [[nodiscard]] Clock::time_point start() const { return start_; }

  [[nodiscard]] bool Overdue(Clock::time_point now) const {
    const std::chrono::milliseconds earned(bytes_ * 1000 / kMinBytesPerSecond);
    return now > std::min(last_advance_, start_ + earned) + timeout_;
  }

 private:
  Clock::duration timeout_;
  Clock::time_point start_;
  Clock::time_point last_advance_;
  size_t bytes_ = 0;
};

}  // namespace spillway
