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

// The host memory that all open requests hold, whatever for and on whichever port. Requests reach
// it through their tickets. It is safe on any thread.
//
// Where there is no room, others may be evicted: first those that have long been waiting for their
// clients, then those with more than twice the asker's share. The asker goes on at once, so the
// account can pass its limit by a quarter until they have ended.
class MemoryAccount {
 public:
  explicit MemoryAccount(size_t limit) : limit_(limit) {}

  [[nodiscard]] size_t used() const { return used_; }
  // All that large requests have ever given back.
  [[nodiscard]] size_t released() const { return released_; }

 private:
  friend Ticket;

  // With `force` it never fails, and evicts nobody.
  absl::Status Charge(Ticket& ticket, size_t bytes, bool force);
  absl::Status MakeRoom(const Ticket& asker, size_t growth);
  [[nodiscard]] std::vector<Ticket*> SlowestFirst(const Ticket& asker) const;

  const size_t limit_;
  std::atomic<size_t> used_ = 0;
  std::atomic<size_t> released_ = 0;

  std::mutex mutex_;
  size_t evicted_bytes_ = 0;                       // of `used_`; they count in no share
  std::unordered_map<uint64_t, Ticket*> holders_;  // by request, without the evicted
  FairShare shares_;
};

}  // namespace spillway
