#pragma once

#include <cstddef>
#include <vector>

#include "engine/experts/expert_layout.h"

namespace spillway {

// Where a cache's slots lie. Layers whose records are of about one size share a pool of equal
// slots. The pools take turns in memory, so that any run of slots from the first one serves the
// same share of each pool's records. A cache can therefore grow and shrink at its end.
class SlotPools {
 public:
  SlotPools() = default;
  // As many slots as fit in `max_bytes`, up to one for each record. Each pool gets `min_slots`
  // before any gets more. If those would not fit, there is only one pool.
  SlotPools(const ExpertLayout& layout, int min_slots, size_t max_bytes);

  [[nodiscard]] int pools() const { return static_cast<int>(pools_.size()); }
  [[nodiscard]] int PoolOf(int layer) const { return layer_pools_[layer]; }
  // The number of a pool's slot among all slots.
  [[nodiscard]] int SlotOf(int pool, int index) const { return pools_[pool].slots[index]; }
  // How many of the first `slots` belong to the pool.
  [[nodiscard]] int CountAmong(int pool, int slots) const;

  [[nodiscard]] int slots() const { return static_cast<int>(offsets_.size()) - 1; }
  // The first this many give each pool its minimum.
  [[nodiscard]] int min_slots() const { return min_slots_; }
  // A slot's start, which is also the size of all before it. `slot` may be slots().
  [[nodiscard]] size_t OffsetOf(int slot) const { return offsets_[slot]; }
  [[nodiscard]] size_t BytesOf(int slot) const { return offsets_[slot + 1] - offsets_[slot]; }
  // How many of the first slots fit.
  [[nodiscard]] int SlotsIn(size_t bytes) const;

 private:
  struct SizePool {
    size_t slot_bytes = 0;
    int records = 0;
    std::vector<int> slots;
  };

  void ChooseSizes(const ExpertLayout& layout, int min_slots, size_t max_bytes);

  std::vector<SizePool> pools_;  // the smallest size first
  std::vector<int> layer_pools_;
  std::vector<size_t> offsets_ = {0};
  int min_slots_ = 0;
};

}  // namespace spillway
