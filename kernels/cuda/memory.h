#pragma once

// Allocation on the calling thread's current card.

#include <cuda_runtime_api.h>

#include "kernels/api/device.h"

namespace spillway::cuda {

absl::StatusOr<Buffer> AllocateOnDevice(size_t bytes);
absl::StatusOr<Buffer> AllocatePinned(size_t bytes);

// Null if the driver refuses.
std::shared_ptr<void> PinHostMemory(std::byte* memory, size_t bytes);

// Returns once the bytes have arrived.
absl::Status CopyToDevice(void* target, const void* source, size_t bytes);

// The unit in which the card maps memory. Fails if its driver cannot map on demand.
absl::StatusOr<size_t> MappingGranule(int card);
absl::StatusOr<std::unique_ptr<AddressRange>> ReserveDeviceAddresses(int card, size_t bytes);

}  // namespace spillway::cuda
