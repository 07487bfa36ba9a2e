#include "engine/memory/region.h"

#include <algorithm>

#include "base/sizes.h"

namespace spillway {

bool Region::GrowTo(size_t bytes) {
  if (bytes <= size_) return true;
  const size_t old_size = size_;
  const size_t new_size = RoundUp(bytes, extent_);
  if (!budget_.Take(pool_, new_size - old_size)) return false;
  while (size_ < new_size && range_->Map(size_, extent_)) size_ += extent_;
  if (size_ < new_size) {
    budget_.GiveBack(pool_, new_size - size_);
    ShrinkTo(old_size);
    return false;
  }
  ++growths_;
  return true;
}

void Region::ShrinkTo(size_t bytes) {
  while (size_ > RoundUp(bytes, extent_)) {
    size_ -= extent_;
    range_->Unmap(size_, extent_);
    budget_.GiveBack(pool_, extent_);
  }
}

size_t ChooseExtent(size_t growable_bytes, size_t granule) {
  // Small granules mean host memory, where mapping is cheap.
  const size_t largest = 16 * granule;
  return std::clamp(growable_bytes / 512 / granule * granule, granule, largest);
}

}  // namespace spillway
