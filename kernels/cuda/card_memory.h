#pragma once

#include "base/sizes.h"
#include "kernels/api/device.h"

namespace spillway {

// Describes a generic card. The caller fills in its memory.
inline DeviceInfo NominalCard() {
  return {.kind = DeviceKind::kDiscreteGpu, .name = "a CUDA card", .granule = 2 * kMiB};
}

// A card's memory, as its driver reports it.
struct CardMemory {
  bool integrated = false;
  size_t free = 0;
  size_t total = 0;
};

// Fills in what `info` says about memory.
void DescribeCardMemory(const CardMemory& memory, DeviceInfo& info);

// About what OpenCudaDevice would report, without the time and memory that a CUDA context takes.
// It fails if there is no driver, or if this build lacks CUDA.
absl::StatusOr<DeviceInfo> EstimateCard(int index);

}  // namespace spillway
