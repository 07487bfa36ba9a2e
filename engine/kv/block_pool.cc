#include "engine/kv/block_pool.h"

#include <utility>

namespace spillway {

int32_t BlockPool::Allocate() {
  const size_t used = ++used_;
  if (holes_.empty()) {
    SPILLWAY_CHECK(used * block_bytes_ <= region_.size());
    return static_cast<int32_t>(used - 1);
  }
  const int32_t block = holes_.top();
  holes_.pop();
  return block;
}

int32_t BlockPool::AllocateCopy(int32_t source, Device& device) {
  const int32_t block = Allocate();
  device.Copy(at(block), at(source), block_bytes_);
  return block;
}

void BlockPool::Free(int32_t block) {
  if (block == kNoBlock) return;
  holes_.push(block);
  --used_;
}

void BlockPool::MoveDown(int32_t& block, Device& device) {
  if (std::cmp_less(block, used())) return;
  Free(std::exchange(block, AllocateCopy(block, device)));
}

void BlockPool::Shrink(size_t spare_blocks) {
  holes_ = {};
  region_.ShrinkTo((used() + spare_blocks) * block_bytes_);
}

}  // namespace spillway
