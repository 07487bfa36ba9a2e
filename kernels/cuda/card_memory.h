#pragma once

#include <algorithm>

#include "kernels/api/device.h"
#include "kernels/api/sizes.h"

namespace spillway {

// What a default budget leaves of a card's free memory, for cuBLAS, graphs and a desktop.
inline size_t CardHeadroom(size_t total) { return std::clamp(total / 20, 384 * kMiB, 2 * kGiB); }

// Any card, with no memory.
inline DeviceInfo NominalCard() {
  return {.name = "a CUDA card", .asynchronous = true, .granule = 2 * kMiB};
}

// About what OpenCudaDevice would report, without the second that it takes to start CUDA. It asks
// the driver's management library, and fails if there is none or if this build lacks CUDA.
absl::StatusOr<DeviceInfo> EstimateCard(int index);

}  // namespace spillway
