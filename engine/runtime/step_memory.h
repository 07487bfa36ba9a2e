#pragma once

#include <memory>

#include "engine/experts/cache/expert_cache.h"
#include "engine/kv/kv_cache.h"
#include "engine/runtime/engine.h"

namespace spillway {

struct StepNeeds {
  size_t missing_pages = 0;
  size_t missing_states = 0;
  size_t scratch_bytes = 0;
  size_t parted_bytes = 0;  // the residual of a step that runs in parts
};

// The pools that grow inside the budget, and the order in which they give way to one another.
class StepMemory {
 public:
  // `device`, `budget` and `experts` (which may be null) must outlive it.
  static absl::StatusOr<std::unique_ptr<StepMemory>> Create(Device& device, Budget& budget,
                                                            size_t extent, const KvShape& shape,
                                                            int slots, ExpertCache* experts);
  StepMemory(Device& device, Budget& budget, size_t extent, ExpertCache* experts)
      : device_(device), budget_(budget), extent_(extent), experts_(experts) {}

  [[nodiscard]] KvCache& cache() { return *cache_; }
  [[nodiscard]] const KvCache& cache() const { return *cache_; }
  [[nodiscard]] std::byte* scratch() const { return scratch_->base(); }
  [[nodiscard]] std::byte* parted() const { return parted_->base(); }
  // Safe on any thread.
  [[nodiscard]] MemoryUsage usage() const;

  // Unless `idle`, which means that no step is in flight, nothing can be taken from another pool.
  [[nodiscard]] bool Find(const StepNeeds& needs, bool idle);
  // Tries to make room for a copy of a state and of a page, where that is better than dropping a
  // snapshot. Steps may be in flight, and it may wait for them.
  void SeekRoomForCopy();
  // Gives back all but the cache's pages and states, its prefixes and `parted_bytes`. No step may
  // be in flight.
  void Trim(size_t parted_bytes);

 private:
  absl::StatusOr<std::unique_ptr<Region>> NewRegion(Pool pool);
  [[nodiscard]] bool Grow(const StepNeeds& needs);
  [[nodiscard]] size_t Shortfall(const StepNeeds& needs) const;
  [[nodiscard]] bool CompactAndGrow(const StepNeeds& needs);
  [[nodiscard]] bool GiveUpPages(const StepNeeds& needs);
  [[nodiscard]] bool GiveUpSnapshots(const StepNeeds& needs, size_t kept);
  [[nodiscard]] bool EvictExperts(const StepNeeds& needs);
  [[nodiscard]] size_t snapshots_before_experts() const;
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
  std::unique_ptr<Region> parted_;
  std::unique_ptr<KvCache> cache_;
  int steps_with_idle_scratch_ = 0;
  bool refill_owed_ = false;  // pools have shrunk since the experts were last offered what is spare
};

}  // namespace spillway
