#pragma once

#include <atomic>
#include <memory>

#include "engine/memory/budget.h"
#include "kernels/api/device.h"

namespace spillway {

// A buffer that grows and shrinks at its end, an extent at a time, and never moves. So growth
// copies nothing, and recorded graphs stay valid.
class Region {
 public:
  // `extent` is a multiple of the device's granule. `range` must be as long as the budget's limit.
  static absl::StatusOr<std::unique_ptr<Region>> Create(Device& device, size_t extent,
                                                        Budget& budget, Pool pool);
  Region(std::unique_ptr<AddressRange> range, size_t extent, Budget& budget, Pool pool)
      : range_(std::move(range)), extent_(extent), budget_(budget), pool_(pool) {}
  ~Region() { budget_.Release(pool_, size_); }

  [[nodiscard]] std::byte* base() const { return range_->base(); }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] uint64_t growths() const { return growths_; }  // safe on any thread

  // Returns false, with the size unchanged, if the budget or the device has no room.
  [[nodiscard]] bool GrowTo(size_t bytes);
  // Keeps the extents that cover `bytes`. No queued work may use the others.
  void ShrinkTo(size_t bytes);

 private:
  std::unique_ptr<AddressRange> range_;
  size_t extent_;
  Budget& budget_;
  Pool pool_;
  size_t size_ = 0;
  std::atomic<uint64_t> growths_ = 0;
};

// Large extents need fewer calls to the driver; small ones waste less of a tight budget.
size_t ChooseExtent(size_t growable_bytes, size_t granule);

}  // namespace spillway
