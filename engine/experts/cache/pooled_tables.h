#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/experts/cache/slot_pools.h"
#include "engine/experts/cache/slot_table.h"

namespace spillway {

// A SlotTable for each of a cache's pools. A record competes only with those of its own pool.
class PooledTables {
 public:
  // Starts with no slots. `policy` must outlive it.
  PooledTables(const ExpertPolicy& policy, const ExpertLayout& layout, SlotPools pools);

  [[nodiscard]] const SlotPools& pools() const { return pools_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] size_t bytes() const { return pools_.OffsetOf(size_); }
  [[nodiscard]] bool HasEmptyPool() const;
  [[nodiscard]] uint64_t evictions() const;

  [[nodiscard]] SlotTable& OfLayer(int layer) { return tables_[pools_.PoolOf(layer)]; }
  [[nodiscard]] const SlotTable& OfLayer(int layer) const { return tables_[pools_.PoolOf(layer)]; }
  [[nodiscard]] SlotTable& Of(RecordId record) { return tables_[PoolOf(record)]; }
  [[nodiscard]] int PoolOf(RecordId record) const { return pools_.PoolOf(record / layer_records_); }
  [[nodiscard]] bool Has(RecordId record) const { return Find(record) != kNoSlot; }

  // These are for a record that has a slot. SlotOf numbers it among all slots.
  [[nodiscard]] int SlotOf(RecordId record) const {
    return pools_.SlotOf(PoolOf(record), Find(record));
  }
  void Hold(RecordId record) { Of(record).Hold(Find(record)); }
  void Release(RecordId record) { Of(record).Release(Find(record)); }
  void NoteHit(RecordId record) { Of(record).NoteHit(Find(record)); }
  void Forget(RecordId record) { Of(record).Forget(Find(record)); }

  // As SlotTable::Resize, with slots numbered among all. A move stays within a pool.
  std::vector<SlotTable::Move> Resize(int slots);

 private:
  [[nodiscard]] int Find(RecordId record) const { return tables_[PoolOf(record)].Find(record); }

  SlotPools pools_;
  int layer_records_;
  std::vector<SlotTable> tables_;
  int size_ = 0;
};

}  // namespace spillway
