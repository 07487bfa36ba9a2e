#include "engine/kv/snapshot_list.h"

#include <algorithm>
#include <utility>

namespace spillway {

const SnapshotList::Place* SnapshotList::Find(const PrefixTree::Node* node,
                                              std::span<const int32_t> next_tokens) const {
  const Place* best = nullptr;
  for (auto [entry, last] = by_node_.equal_range(node); entry != last; ++entry) {
    const std::vector<int32_t>& tail = entry->second->tail;
    if (std::ranges::mismatch(tail, next_tokens).in1 != tail.end()) continue;
    if (best == nullptr || tail.size() > (*best)->tail.size()) best = &entry->second;
  }
  return best;
}

void SnapshotList::Add(Snapshot snapshot) {
  tail_pages_ += snapshot.tail.empty() ? 0 : 1;
  const auto place = by_use_.insert(by_use_.end(), std::move(snapshot));
  by_node_.emplace(place->node, place);
}

Snapshot SnapshotList::Remove(Place place) {
  auto entry = by_node_.lower_bound(place->node);
  while (entry->second != place) ++entry;
  by_node_.erase(entry);
  Snapshot snapshot = std::move(*place);
  by_use_.erase(place);
  tail_pages_ -= snapshot.tail.empty() ? 0 : 1;
  return snapshot;
}

}  // namespace spillway
