#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <queue>
#include <span>
#include <vector>

#include "engine/kv/prefix_tree.h"
#include "engine/memory/region.h"

namespace spillway {

// A page holds kPageTokens tokens for all layers, so that one region can hold every page.
struct KvShape {
  int layers = 0;
  HeadShape heads;
  KvFormat format = KvFormat::kF16;

  [[nodiscard]] size_t layer_bytes() const {
    return size_t{2} * heads.kv_heads * KvBlockBytes(format, heads.head_dim);
  }
  [[nodiscard]] size_t page_bytes() const { return layers * layer_bytes(); }
};

// Which pages each slot's sequence holds, and which are kept as prefixes for later sequences. A
// page that is given up can be reused at once, since the device runs steps in order.
// Used by the engine's thread only, but for the two counts that say otherwise.
class KvCache {
 public:
  KvCache(Region& region, const KvShape& shape, int slots)
      : region_(region), shape_(shape), tables_(slots) {}

  [[nodiscard]] KvLayer layer(int index) const {
    return {region_.base() + index * shape_.layer_bytes(), shape_.page_bytes(), shape_.format};
  }
  [[nodiscard]] std::span<const int32_t> pages(int slot) const { return tables_[slot].pages; }
  [[nodiscard]] size_t used_pages() const { return end_page_ - holes_.size(); }
  // Of those, the ones that slots hold and the ones that are only prefixes. Safe on any thread.
  [[nodiscard]] size_t live_pages() const { return live_pages_; }
  [[nodiscard]] size_t idle_pages() const { return idle_pages_; }

  // How many pages the slot lacks to hold `tokens` tokens.
  [[nodiscard]] size_t MissingPages(int slot, int tokens) const;
  // Makes room for this many more pages, at the cost of idle ones if need be. False if there is
  // none.
  [[nodiscard]] bool Reserve(size_t pages);
  // Takes pages for which Reserve made room.
  void Extend(int slot, int tokens);
  void Release(int slot);

  // Engine describes these three.
  void Remember(int slot, std::span<const int32_t> tokens);
  [[nodiscard]] int Recall(int slot, std::span<const int32_t> tokens);
  [[nodiscard]] int SharedTokens(std::span<const int32_t> tokens) const;
  // Sets how much idle pages may take.
  void LimitPrefixes(size_t bytes) { most_idle_pages_ = bytes / shape_.page_bytes(); }
  // Frees up to this many idle pages, the least recently used first.
  void DropPrefixes(size_t pages);

  // Moves pages into the holes below them and gives back all memory but room for `spare_pages`.
  // No step may be in flight.
  absl::Status Compact(Device& device, size_t spare_pages);

 private:
  struct Table {
    [[nodiscard]] const PrefixTree::Node* last_node() const {
      return nodes.empty() ? nullptr : nodes.back();
    }

    std::vector<int32_t> pages;
    std::vector<PrefixTree::Node*> nodes;  // of the first pages; the others are the slot's alone
  };

  int32_t TakePage();
  void PublishCounts();

  Region& region_;
  KvShape shape_;
  std::vector<Table> tables_;
  size_t end_page_ = 0;
  // Free pages below end_page_, lowest first, which leaves less to move later.
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> holes_;
  PrefixTree prefixes_;
  size_t most_idle_pages_ = 0;
  std::atomic<size_t> live_pages_ = 0;
  std::atomic<size_t> idle_pages_ = 0;
};

}  // namespace spillway
