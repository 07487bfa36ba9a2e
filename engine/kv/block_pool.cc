#include "engine/kv/block_pool.h"

#include <utility>

namespace spillway {

int32_t BlockPool::Take() {
  if (holes_.empty()) {
    SPILLWAY_CHECK((end_ + 1) * block_bytes_ <= region_.size());
    return static_cast<int32_t>(end_++);
  }
  const int32_t block = holes_.top();
  holes_.pop();
  return block;
}

int32_t BlockPool::TakeCopyOf(int32_t source, Device& device) {
  const int32_t block = Take();
  device.Copy(at(block), at(source), block_bytes_);
  return block;
}

void BlockPool::MoveDown(int32_t& block, Device& device) {
  if (std::cmp_greater_equal(block, used())) Free(std::exchange(block, TakeCopyOf(block, device)));
}

void BlockPool::Shrink(size_t spare_blocks) {
  end_ = used();
  holes_ = {};
  region_.ShrinkTo((end_ + spare_blocks) * block_bytes_);
}

}  // namespace spillway
