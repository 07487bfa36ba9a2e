#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

#include "engine/memory/region.h"

namespace spillway {

// Numbered blocks of one size in a region: pages, or recurrent states. A block that is freed can
// be reused at once, since the device runs its queue in order.
class BlockPool {
 public:
  BlockPool(Region& region, size_t block_bytes) : region_(region), block_bytes_(block_bytes) {}

  [[nodiscard]] std::byte* at(int32_t block) const { return region_.base() + block * block_bytes_; }
  [[nodiscard]] size_t used() const { return end_ - holes_.size(); }
  [[nodiscard]] size_t capacity() const { return region_.size() / block_bytes_; }
  [[nodiscard]] bool has_holes() const { return !holes_.empty(); }

  // False if the region cannot grow to hold this many more.
  [[nodiscard]] bool Reserve(size_t blocks) {
    return region_.GrowTo((used() + blocks) * block_bytes_);
  }
  // These two take a block for which Reserve made room.
  int32_t Take();
  int32_t TakeCopyOf(int32_t source, Device& device);
  void Free(int32_t block) { holes_.push(block); }

  // To compact: MoveDown every block in use, wait for the device, then Shrink. A negative
  // number stands for no block.
  void MoveDown(int32_t& block, Device& device);
  void Shrink(size_t spare_blocks);

 private:
  Region& region_;
  size_t block_bytes_;
  size_t end_ = 0;
  // Free blocks below end_, lowest first, which leaves less to move later.
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> holes_;
};

}  // namespace spillway
