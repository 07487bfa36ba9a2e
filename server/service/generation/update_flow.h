#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace spillway {

// Flow control for one request: an update is sent only when the client has asked for one and there
// is something to send. Any thread may call Ask and Notify, and the watcher thread calls
// CheckTimeouts. The other methods belong to the thread that is running the request.
class UpdateFlow {
 public:
  enum class Timeout : uint8_t { kNone, kKeepAlive, kStalled };

  // An unstreamed reply needs no asking, and never times out.
  void Begin(bool stream) {
    if (stream) {
      last_exchange_ = Clock::now();
    } else {
      asked_ = true;
    }
  }

  // These return whether the request should run. Each sets its flag and then reads the other's, so
  // if they race, at least one returns true.
  [[nodiscard]] bool Ask() {
    if (last_exchange_.load() != Clock::time_point::max()) last_exchange_ = Clock::now();
    asked_ = true;
    return has_output_;
  }
  [[nodiscard]] bool Notify() {
    has_output_ = true;
    return asked_;
  }

  [[nodiscard]] bool asked() const { return asked_; }
  // Call it before collecting, so that output which arrives meanwhile is not missed.
  void ClearNotification() { has_output_ = false; }
  // Returns true once for each empty update that is due.
  bool TakeKeepAlive() { return keep_alive_due_.exchange(false); }
  // Call it before the listener, which may ask again at once.
  void MarkSent() {
    last_exchange_ = Clock::now();
    asked_ = false;
  }

  Timeout CheckTimeouts(std::chrono::milliseconds keep_alive, std::chrono::milliseconds stall) {
    const bool asked = asked_;
    const Clock::duration quiet = Clock::now() - last_exchange_.load();
    if (quiet <= (asked ? keep_alive : stall)) return Timeout::kNone;
    if (!asked) return Timeout::kStalled;
    keep_alive_due_ = true;
    return Timeout::kKeepAlive;
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::atomic<bool> asked_ = false;
  std::atomic<bool> has_output_ = true;
  std::atomic<bool> keep_alive_due_ = true;  // the first update says that the request was accepted
  // When a stream's last update was sent or the next was asked for, whichever came later.
  std::atomic<Clock::time_point> last_exchange_ = Clock::time_point::max();
};

}  // namespace spillway
