#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "base/status.h"
#include "server/batcher/fair_share.h"
#include "server/service/admission/memory_account.h"

namespace spillway {

// The state of one request that the transport, the service and the workers share: its client, the
// host memory that it holds, and whether it has ended. Any thread may use it.
class Ticket {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Use : uint8_t {
    kBody,       // the body as it was received
    kReading,    // its parsed, rendered and tokenized forms
    kSequences,  // the choices' state, which is kept until the end
    kGrammars,
    kReply,   // the reply while it is being formatted
    kUnsent,  // output that the client has not read yet
  };

  // `key_name` is empty unless the server has a file of keys.
  Ticket(std::shared_ptr<MemoryAccount> account, uint64_t client, std::string key_name);
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket();

  [[nodiscard]] Owner owner() const { return owner_; }
  [[nodiscard]] const std::string& key_name() const { return key_name_; }

  // Call these before allocating. If one fails, nothing has changed, and the request should end
  // with that error.
  absl::Status Hold(Use use, size_t bytes);
  absl::Status HoldMore(Use use, int64_t bytes);
  // Records memory that has already been allocated or freed, so it cannot fail.
  void ForceHold(Use use, size_t bytes);
  [[nodiscard]] size_t held(Use use) const;

  // The factor by which reading the body is likely to cost more than its size suggests, as with a
  // compressed body.
  void SetInflation(size_t times) { inflation_ = times; }
  [[nodiscard]] size_t inflation() const { return inflation_; }

  // Runs `work`. Its WorkBudgets charge their memory to this ticket, and stop it if the request
  // ends. They also stop it after `time` of CPU time, and the error is then Aborted.
  absl::Status RunMetered(Use use, std::chrono::nanoseconds time,
                          const std::function<absl::Status()>& work);

  // The transport records since when it has been waiting for the client to send or to read.
  void SetWaitingSince(Clock::time_point time) { waiting_since_ = time; }
  void ClearWaiting() { waiting_since_ = Clock::time_point::max(); }

  // Ends the request. Only the first error is kept, and an OK status changes nothing.
  void End(absl::Status error);
  void Cancel() { End(absl::CancelledError("the client cancelled the request")); }
  // Neither an end nor an eviction notifies anyone, so code that holds memory polls this.
  [[nodiscard]] absl::Status status() const;
  [[nodiscard]] bool evicted() const { return evicted_; }

 private:
  friend MemoryAccount;

  absl::Status SetLocked(Use use, size_t bytes, bool force);

  const std::shared_ptr<MemoryAccount> account_;
  const Owner owner_;
  const std::string key_name_;
  std::atomic<Clock::time_point> waiting_since_ = Clock::time_point::max();
  std::atomic<size_t> inflation_ = 1;
  std::atomic<bool> evicted_ = false;

  mutable std::mutex held_mutex_;
  std::array<size_t, static_cast<size_t>(Use::kUnsent) + 1> held_{};
  size_t charged_ = 0;  // written under both `held_mutex_` and the account's lock

  mutable std::mutex end_mutex_;
  absl::Status end_;
};

}  // namespace spillway
