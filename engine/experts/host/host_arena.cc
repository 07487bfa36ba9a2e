#include "engine/experts/host/host_arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>

#include "base/sizes.h"

namespace spillway {

absl::StatusOr<Buffer> MapHostPages(size_t bytes) {
  constexpr size_t kHugePageBytes = 2 * kMiB;
  const size_t mapped_bytes = bytes + kHugePageBytes;
  void* mapped =
      mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        fmt::format("no room in RAM for {} of experts; lower --host-memory", FormatBytes(bytes)));
  }
  auto* start =
      reinterpret_cast<std::byte*>(RoundUp(reinterpret_cast<uintptr_t>(mapped), kHugePageBytes));
  madvise(start, bytes, MADV_HUGEPAGE);
  return Buffer(start, [=](std::byte*) { munmap(mapped, mapped_bytes); });
}

absl::StatusOr<HostArena> HostArena::Create(std::span<const size_t> slot_sizes) {
  HostArena arena;
  for (const size_t size : slot_sizes) arena.offsets_.push_back(arena.bytes() + size);
  SPILLWAY_ASSIGN_OR_RETURN(arena.memory_, MapHostPages(arena.bytes()));
  return arena;
}

// A chunk ends where a slot does, because one transfer cannot span two pins.
void HostArena::Pin(Device& device, size_t max_bytes) {
  size_t chunk_bytes = kGiB;
  auto first = offsets_.begin();
  while (first + 1 != offsets_.end() && first[1] <= max_bytes) {
    const size_t limit = std::min(*first + chunk_bytes, max_bytes);
    const auto last = std::max(first + 1, std::upper_bound(first, offsets_.end(), limit) - 1);
    if (std::shared_ptr<void> pin = device.Pin(memory_.get() + *first, *last - *first)) {
      pins_.push_back(std::move(pin));
      pinned_bytes_ = *last;
      first = last;
    } else if (last == first + 1) {
      return;
    } else {
      chunk_bytes = (*last - *first) / 2;
    }
  }
}

}  // namespace spillway
