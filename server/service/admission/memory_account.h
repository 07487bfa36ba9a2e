#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/status.h"
#include "server/batcher/fair_share.h"

namespace spillway {

class Ticket;

// Accounts for the host memory that all open requests hold, on both ports. Requests use it through
// their tickets, on any thread.
//
// When it is full, other requests may be evicted: first those that have long been waiting for their
// clients, then those with more than twice the requester's share. The requester continues at once,
// so the total can exceed the limit by a quarter until the evicted requests have ended.
class MemoryAccount {
 public:
  explicit MemoryAccount(size_t limit) : limit_(limit) {}

  [[nodiscard]] size_t used() const { return used_; }
  // The total that large requests have released since the start.
  [[nodiscard]] size_t released() const { return released_; }

 private:
  friend Ticket;

  // Sets the ticket's charge to `bytes`. With `force` it never fails and evicts nothing.
  absl::Status Charge(Ticket& ticket, size_t bytes, bool force);
  absl::Status MakeRoom(const Ticket& requester, size_t growth);
  [[nodiscard]] std::vector<Ticket*> SlowHolders(const Ticket& requester) const;

  const size_t limit_;
  std::atomic<size_t> used_ = 0;
  std::atomic<size_t> released_ = 0;

  std::mutex mutex_;
  size_t evicted_bytes_ = 0;                       // part of `used_`, but of no share
  std::unordered_map<uint64_t, Ticket*> holders_;  // by request, without the evicted
  FairShare shares_;
};

}  // namespace spillway
