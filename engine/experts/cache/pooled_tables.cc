#include "engine/experts/cache/pooled_tables.h"

#include <algorithm>
#include <utility>

namespace spillway {

PooledTables::PooledTables(const ExpertPolicy& policy, const ExpertLayout& layout, SlotPools pools)
    : pools_(std::move(pools)), layer_records_(layout.layer_records()) {
  tables_.reserve(pools_.pools());
  for (int pool = 0; pool < pools_.pools(); ++pool) {
    tables_.emplace_back(policy, layout.records(), layout.slices);
  }
}

bool PooledTables::HasEmptyPool() const {
  return std::ranges::any_of(tables_, [](const SlotTable& table) { return table.size() == 0; });
}

uint64_t PooledTables::evictions() const {
  uint64_t total = 0;
  for (const SlotTable& table : tables_) total += table.evictions();
  return total;
}

std::vector<SlotTable::Move> PooledTables::Resize(int slots) {
  std::vector<SlotTable::Move> moves;
  for (int pool = 0; pool < pools_.pools(); ++pool) {
    for (const auto [from, to] : tables_[pool].Resize(pools_.CountAmong(pool, slots))) {
      moves.push_back({pools_.SlotOf(pool, from), pools_.SlotOf(pool, to)});
    }
  }
  size_ = slots;
  return moves;
}

}  // namespace spillway
