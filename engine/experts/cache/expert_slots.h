#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "engine/experts/cache/miss_costs.h"
#include "engine/experts/cache/pooled_tables.h"
#include "engine/experts/host/host_tier.h"
#include "engine/memory/region.h"

namespace spillway {

// The cache's slots on the device, and the transfers that fill them. A transfer holds its slots and
// its records in the host tier until it is reaped. Used by the engine's thread only.
class ExpertSlots {
 public:
  // All of these must outlive it. `transfer_cost` learns from each transfer.
  ExpertSlots(Device& device, Region& region, HostTier& host, const ExpertLayout& layout,
              SlotPools pools, const ExpertPolicy& policy, CostModel& transfer_cost);
  ~ExpertSlots();

  [[nodiscard]] PooledTables& tables() { return tables_; }
  [[nodiscard]] const PooledTables& tables() const { return tables_; }
  [[nodiscard]] uint64_t fetched_bytes() const { return fetched_bytes_; }
  [[nodiscard]] bool fetching() const { return !fetches_.empty(); }
  [[nodiscard]] bool IsArriving(RecordId record) const { return arriving_[record] != nullptr; }
  // The expected time until all transfers have finished.
  [[nodiscard]] double BacklogSeconds() const;

  // Starts to copy records that have no slot. Their tables and the host tier must have room.
  absl::Status Fetch(std::span<const RecordId> records, bool may_keep);
  // Makes the device's queue wait for the record's transfer, if any, and returns its address.
  const std::byte* Await(RecordId record);

  // Reaping a transfer releases what it holds. ReapOldest waits for one; ReapFinished never waits.
  absl::Status ReapFinished();
  absl::Status ReapOldest();

  // Grows or shrinks to `slots`, if the budget and the device allow. Nothing may be held.
  [[nodiscard]] bool Resize(int slots);

 private:
  using Clock = std::chrono::steady_clock;

  struct PendingFetch {
    std::shared_ptr<Transfer> transfer;
    std::vector<RecordId> records;
    size_t bytes = 0;
    bool awaited = false;
  };

  [[nodiscard]] std::byte* Address(int slot) const {
    return region_.base() + tables_.pools().OffsetOf(slot);
  }

  Device& device_;
  Region& region_;
  HostTier& host_;
  const ExpertLayout& layout_;
  CostModel& transfer_cost_;
  PooledTables tables_;
  std::deque<PendingFetch> fetches_;
  std::vector<PendingFetch*> arriving_;  // by record
  std::vector<TransferPiece> pieces_;
  Clock::time_point transfers_done_at_;
  uint64_t fetched_bytes_ = 0;
};

}  // namespace spillway
