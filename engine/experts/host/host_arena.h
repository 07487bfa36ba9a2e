#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/api/device.h"

namespace spillway {

// Whole pages, huge where the system allows. They take no RAM until they are first written.
absl::StatusOr<Buffer> MapHostPages(size_t bytes);

// The host tier's slots, end to end. It must not outlive a device that it was pinned for.
class HostArena {
 public:
  // Each size is a multiple of kRecordAlignment.
  static absl::StatusOr<HostArena> Create(std::span<const size_t> slot_sizes);

  [[nodiscard]] int slots() const { return static_cast<int>(offsets_.size()) - 1; }
  [[nodiscard]] std::byte* slot(int index) const { return memory_.get() + offsets_[index]; }
  [[nodiscard]] size_t bytes() const { return offsets_.back(); }
  [[nodiscard]] size_t pinned_bytes() const { return pinned_bytes_; }
  // A copy keeps the pages mapped, though not pinned, after the arena is gone.
  [[nodiscard]] const Buffer& memory() const { return memory_; }

  // Pins the first slots, as many as the device and `max_bytes` allow. Fill them first, because
  // the driver would touch their pages on one thread.
  void Pin(Device& device, size_t max_bytes);

 private:
  HostArena() = default;

  std::vector<size_t> offsets_ = {0};
  Buffer memory_;
  std::vector<std::shared_ptr<void>> pins_;  // after memory_, so that they end first
  size_t pinned_bytes_ = 0;
};

}  // namespace spillway
