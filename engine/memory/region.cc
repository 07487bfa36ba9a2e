#include "engine/memory/region.h"

#include <algorithm>

#include "base/sizes.h"

namespace spillway {

absl::StatusOr<std::unique_ptr<Region>> Region::Create(Device& device, size_t extent,
                                                       Budget& budget, Pool pool) {
  SPILLWAY_ASSIGN_OR_RETURN(auto range, device.ReserveAddresses(RoundUp(budget.limit(), extent)));
  return std::make_unique<Region>(std::move(range), extent, budget, pool);
}

bool Region::GrowTo(size_t bytes) {
  if (bytes <= size_) return true;
  const size_t old_size = size_;
  const size_t new_size = RoundUp(bytes, extent_);
  if (!budget_.Take(pool_, new_size - old_size)) return false;
  while (size_ < new_size && range_->Map(size_, extent_)) size_ += extent_;
  if (size_ < new_size) {
    budget_.Release(pool_, new_size - size_);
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
    budget_.Release(pool_, extent_);
  }
}

size_t ChooseExtent(size_t growable_bytes, size_t granule) {
  // Small granules mean host memory, where mapping is cheap.
  const size_t largest = 16 * granule;
  return std::clamp(growable_bytes / 512 / granule * granule, granule, largest);
}

}  // namespace spillway
