#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <span>
#include <vector>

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

// Which pages each slot's sequence holds. Used by the engine's thread only.
class KvCache {
 public:
  KvCache(Region& region, const KvShape& shape, int slots)
      : region_(region), shape_(shape), tables_(slots) {}

  [[nodiscard]] KvLayer layer(int index) const {
    return {region_.base() + index * shape_.layer_bytes(), shape_.page_bytes(), shape_.format};
  }
  [[nodiscard]] std::span<const int32_t> pages(int slot) const { return tables_[slot]; }
  [[nodiscard]] size_t used_pages() const { return end_page_ - holes_.size(); }

  // How many pages the slot lacks to hold `tokens` tokens.
  [[nodiscard]] size_t MissingPages(int slot, int tokens) const;
  // Makes room for this many more pages. False if there is none.
  [[nodiscard]] bool Reserve(size_t pages);
  // Takes pages for which Reserve made room.
  void Extend(int slot, int tokens);
  void Release(int slot);

  // Moves pages into the holes below them and gives back all memory but room for `spare_pages`.
  // No step may be in flight.
  absl::Status Compact(Device& device, size_t spare_pages);

 private:
  int32_t TakePage();

  Region& region_;
  KvShape shape_;
  std::vector<std::vector<int32_t>> tables_;
  size_t end_page_ = 0;
  // Free pages below end_page_, lowest first, which leaves less to move later.
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> holes_;
};

}  // namespace spillway
