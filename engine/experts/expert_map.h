#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace spillway {

// The fastest comes first.
enum class ExpertTier : uint8_t { kGpu, kRam, kDisk };

// Where each expert's fastest copy lies. It has no layers if the model has no experts.
struct ExpertMap {
  bool offloaded = false;
  // By layer with experts, and then by expert. A sliced expert has the tier of its slowest slice.
  std::vector<std::vector<ExpertTier>> layers;
  std::array<size_t, 3> bytes = {};  // by tier
};

}  // namespace spillway
