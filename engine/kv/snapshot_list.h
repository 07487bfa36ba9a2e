#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <span>
#include <vector>

#include "engine/kv/prefix_tree.h"

namespace spillway {

inline constexpr int32_t kNoBlock = -1;

// A recurrent state as it was after some tokens: those up to the end of `node`, then `tail`.
struct Snapshot {
  [[nodiscard]] int tokens() const { return static_cast<int>(pages * kPageTokens + tail.size()); }

  PrefixTree::Node* node = nullptr;
  size_t pages = 0;           // up to that node
  std::vector<int32_t> tail;  // less than a page
  int32_t tail_page = kNoBlock;
  int32_t state = kNoBlock;
};

// Snapshots, found by their node, and listed with the least recently used first.
class SnapshotList {
 public:
  using Place = std::list<Snapshot>::iterator;

  [[nodiscard]] size_t size() const { return by_use_.size(); }
  [[nodiscard]] size_t tail_pages() const { return tail_pages_; }
  [[nodiscard]] Place begin() { return by_use_.begin(); }
  [[nodiscard]] Place end() { return by_use_.end(); }

  // Of those at `node`, the one with the longest tail that `next_tokens` start with, or null.
  [[nodiscard]] const Place* Find(const PrefixTree::Node* node,
                                  std::span<const int32_t> next_tokens) const;
  void Add(Snapshot snapshot);
  void Touch(Place place) { by_use_.splice(by_use_.end(), by_use_, place); }
  Snapshot Remove(Place place);

 private:
  std::list<Snapshot> by_use_;
  std::multimap<const PrefixTree::Node*, Place> by_node_;
  size_t tail_pages_ = 0;
};

}  // namespace spillway
