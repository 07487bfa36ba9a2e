#pragma once

#include <memory>

#include "engine/experts/cache/expert_cache.h"
#include "engine/kv/kv_cache.h"
#include "engine/kv/snapshot_cache.h"
#include "engine/runtime/engine.h"

namespace spillway {

struct StepNeeds {
  size_t missing_pages = 0;
  size_t missing_states = 0;
  size_t scratch_bytes = 0;
  size_t residual_bytes = 0;  // what a split step carries from one part to the next
};

// The pools that grow inside the budget, and the order in which memory is taken from them.
class StepMemory {
 public:
  // `device`, `budget` and `experts` (which may be null) must outlive it.
  StepMemory(Device& device, Budget& budget, size_t extent, ExpertCache* experts)
      : device_(device), budget_(budget), extent_(extent), experts_(experts) {}
  // Reserves the pools' addresses. It must succeed before any other call.
  absl::Status Init(const KvShape& shape, int slots, size_t prefix_cache_bytes);

  [[nodiscard]] KvCache& cache() { return *cache_; }
  [[nodiscard]] RadixCache& prefixes() { return *prefixes_; }
  [[nodiscard]] std::byte* scratch() const { return scratch_->base(); }
  [[nodiscard]] std::byte* residual() const { return residual_->base(); }
  [[nodiscard]] MemoryUsage usage() const;  // safe on any thread

  // Makes room for a step, or returns false. Memory can be taken from another pool only if `idle`,
  // which means that no step is in flight.
  [[nodiscard]] bool Reserve(const StepNeeds& needs, bool idle);
  // Unmaps all but the pages and states in use or cached, and `residual_bytes`. No step may be in
  // flight.
  void Trim(size_t residual_bytes);

 private:
  // Tries to make room for a copy of a state and of a page, where that is better than evicting a
  // snapshot. Steps may be in flight, and it may wait for them.
  void MakeRoomForCopy();
  [[nodiscard]] bool Grow(const StepNeeds& needs);
  [[nodiscard]] size_t Shortfall(const StepNeeds& needs) const;
  [[nodiscard]] bool CompactAndGrow(const StepNeeds& needs);
  [[nodiscard]] bool EvictPages(const StepNeeds& needs);
  [[nodiscard]] bool EvictSnapshots(const StepNeeds& needs, size_t kept);
  [[nodiscard]] bool EvictExperts(const StepNeeds& needs);
  [[nodiscard]] size_t protected_snapshots() const;
  void ShrinkScratch(const StepNeeds& needs);
  void ReturnIdleScratch(const StepNeeds& needs);
  void RefillExperts();

  Device& device_;
  Budget& budget_;
  size_t extent_;
  ExpertCache* experts_;
  std::unique_ptr<Region> kv_;
  std::unique_ptr<Region> states_;  // null without recurrent layers
  std::unique_ptr<Region> scratch_;
  std::unique_ptr<Region> residual_;
  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<RadixCache> prefixes_;
  SnapshotCache* snapshots_ = nullptr;  // the same object, if the model has recurrent layers
  int steps_with_idle_scratch_ = 0;
  bool refill_due_ = false;  // pools have shrunk since the experts were last offered spare memory
};

}  // namespace spillway
