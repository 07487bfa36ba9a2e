#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "engine/memory/region.h"

namespace spillway {

inline constexpr int32_t kNoBlock = -1;

// Allocates numbered blocks of one size in a region: KV pages, or recurrent states. A freed block
// can be reused at once, since the device runs its queue in order.
class BlockPool {
 public:
  BlockPool(Region& region, size_t block_bytes) : region_(region), block_bytes_(block_bytes) {}

  [[nodiscard]] std::byte* at(int32_t block) const { return region_.base() + block * block_bytes_; }
  [[nodiscard]] size_t used() const { return used_; }  // safe on any thread
  [[nodiscard]] size_t capacity() const { return region_.size() / block_bytes_; }
  [[nodiscard]] bool has_holes() const { return !holes_.empty(); }

  // Returns false if the region cannot grow to hold this many more blocks.
  [[nodiscard]] bool Reserve(size_t blocks) {
    return region_.GrowTo((used() + blocks) * block_bytes_);
  }
  // These two need the room that Reserve made.
  int32_t Allocate() {
    const size_t used = ++used_;
    if (holes_.empty()) {
      SPILLWAY_CHECK(used * block_bytes_ <= region_.size());
      return static_cast<int32_t>(used - 1);
    }
    const int32_t block = holes_.top();
    holes_.pop();
    return block;
  }
  int32_t AllocateCopy(int32_t source, Device& device) {
    const int32_t block = Allocate();
    device.Copy(at(block), at(source), block_bytes_);
    return block;
  }
  // Free and MoveDown ignore kNoBlock.
  void Free(int32_t block) {
    if (block == kNoBlock) return;
    holes_.push(block);
    --used_;
  }

  // To compact the pool, call MoveDown on every block in use, wait for the device, then Shrink.
  void MoveDown(int32_t& block, Device& device) {
    if (std::cmp_less(block, used())) return;
    Free(std::exchange(block, AllocateCopy(block, device)));
  }
  void Shrink(size_t spare_blocks) {
    holes_ = {};
    region_.ShrinkTo((used() + spare_blocks) * block_bytes_);
  }

 private:
  Region& region_;
  size_t block_bytes_;
  std::atomic<size_t> used_ = 0;
  // Freed blocks, which leave gaps. The lowest is reused first, which leaves less to move.
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> holes_;
};

}  // namespace spillway
