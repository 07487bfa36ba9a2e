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

// One request's standing in the server: whose it is, what memory it holds, and whether it is still
// wanted. All who work on the request share it, on any thread.
class Ticket {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Use : uint8_t {
    kBody,       // as it came
    kReading,    // its parsed, rendered and tokenized forms
    kSequences,  // what is kept until the end
    kGrammars,
    kReply,   // while it is put into the wire's form
    kUnsent,  // until the client has read it
  };

  // `key_name` is empty unless the server has a file of keys.
  Ticket(std::shared_ptr<MemoryAccount> account, uint64_t client, std::string key_name);
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket();

  [[nodiscard]] Party party() const { return party_; }
  [[nodiscard]] const std::string& key_name() const { return key_name_; }

  // Ask before allocating. An error leaves all as it was, and is the answer to the request.
  absl::Status Hold(Use use, size_t bytes);
  absl::Status HoldMore(Use use, int64_t bytes);
  // For memory that is in use already, or no longer.
  void Note(Use use, size_t bytes);
  [[nodiscard]] size_t held(Use use) const;

  // By how much the work of reading the body is likely to exceed what its size suggests.
  void SetInflation(size_t times) { inflation_ = times; }
  [[nodiscard]] size_t inflation() const { return inflation_; }

  // Runs `work`, whose WorkBudgets draw on this ticket and stop if it ends. After `time` on the
  // processor they stop too, and the error is Aborted.
  absl::Status Meter(Use use, std::chrono::nanoseconds time,
                     const std::function<absl::Status()>& work);

  // The wire says since when it has been waiting for the client to send or to read.
  void WaitsForClientSince(Clock::time_point time) { waiting_since_ = time; }
  void WaitsNoLonger() { waiting_since_ = Clock::time_point::max(); }

  // The first error stays, and an OK status changes nothing.
  void End(absl::Status error);
  void Cancel() { End(absl::CancelledError("the client cancelled the request")); }
  // Nobody is told of an end or an eviction, so those who hold memory look now and then.
  [[nodiscard]] absl::Status status() const;
  [[nodiscard]] bool evicted() const { return evicted_; }

 private:
  friend MemoryAccount;

  absl::Status SetLocked(Use use, size_t bytes, bool force);

  const std::shared_ptr<MemoryAccount> account_;
  const Party party_;
  const std::string key_name_;
  std::atomic<Clock::time_point> waiting_since_ = Clock::time_point::max();
  std::atomic<size_t> inflation_ = 1;
  std::atomic<bool> evicted_ = false;

  mutable std::mutex held_mutex_;
  std::array<size_t, static_cast<size_t>(Use::kUnsent) + 1> held_{};
  size_t charged_ = 0;  // changes under that lock and the account's

  mutable std::mutex end_mutex_;
  absl::Status end_;
};

}  // namespace spillway
