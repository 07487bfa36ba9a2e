#include "engine/experts/cache/slot_pools.h"

#include <algorithm>
#include <map>
#include <utility>

namespace spillway {
namespace {

// The policy cannot move room from one pool to another, so pools are joined for as long as their
// slots exceed their records by no more than one part in this many.
constexpr size_t kBytesPerWastedByte = 50;

}  // namespace

SlotPools::SlotPools(const ExpertLayout& layout, int min_slots, size_t max_bytes) {
  ChooseSizes(layout, min_slots, max_bytes);
  // The pool with the lowest key gets the next slot: one below its minimum, or else the one that
  // holds the smallest share of its records.
  const auto turn = [&](const SizePool& pool) {
    const auto count = static_cast<int>(pool.slots.size());
    if (count == pool.records) return std::pair(2, 0.0);
    if (count < min_slots) return std::pair(0, static_cast<double>(count));
    return std::pair(1, (count + 0.5) / pool.records);
  };
  while (slots() < layout.records()) {
    SizePool& pool = *std::ranges::min_element(pools_, {}, turn);
    if (pool.slot_bytes > max_bytes - offsets_.back()) break;
    if (std::ssize(pool.slots) < min_slots) ++min_slots_;
    pool.slots.push_back(slots());
    offsets_.push_back(offsets_.back() + pool.slot_bytes);
  }
}

void SlotPools::ChooseSizes(const ExpertLayout& layout, int min_slots, size_t max_bytes) {
  std::map<size_t, int> records;
  for (const ExpertFormat& format : layout.formats) {
    records[format.record_bytes()] += layout.layer_records();
  }
  for (const auto& [bytes, count] : records) pools_.push_back({bytes, count});

  const auto waste_of_joining = [&](size_t pool) {
    return pools_[pool].records * (pools_[pool + 1].slot_bytes - pools_[pool].slot_bytes);
  };
  const auto join = [&](size_t pool) {
    pools_[pool + 1].records += pools_[pool].records;
    pools_.erase(pools_.begin() + pool);
  };
  for (size_t allowed = layout.total_bytes() / kBytesPerWastedByte; pools() > 1;) {
    size_t cheapest = 0;
    for (size_t pool = 1; pool + 1 < pools_.size(); ++pool) {
      if (waste_of_joining(pool) < waste_of_joining(cheapest)) cheapest = pool;
    }
    if (waste_of_joining(cheapest) > allowed) break;
    allowed -= waste_of_joining(cheapest);
    join(cheapest);
  }
  size_t min_bytes = 0;
  for (const SizePool& pool : pools_) min_bytes += min_slots * pool.slot_bytes;
  while (min_bytes > max_bytes && pools() > 1) join(0);

  for (const ExpertFormat& format : layout.formats) {
    const auto pool =
        std::ranges::lower_bound(pools_, format.record_bytes(), {}, &SizePool::slot_bytes);
    layer_pools_.push_back(static_cast<int>(pool - pools_.begin()));
  }
}

int SlotPools::CountAmong(int pool, int slots) const {
  const std::vector<int>& own = pools_[pool].slots;
  return static_cast<int>(std::ranges::lower_bound(own, slots) - own.begin());
}

int SlotPools::SlotsIn(size_t bytes) const {
  return static_cast<int>(std::ranges::upper_bound(offsets_, bytes) - offsets_.begin()) - 1;
}

}  // namespace spillway
