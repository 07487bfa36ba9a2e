#include "engine/quantize/methods/solver_memory.h"

namespace spillway {

absl::StatusOr<Buffer> AllocateForSolver(Device& device,
                                         std::initializer_list<SolverAllocation> allocations) {
  if (device.solver() == nullptr) {
    return absl::FailedPreconditionError(
        fmt::format("{} cannot quantize; give --device cpu", device.info().name));
  }
  constexpr size_t kAlignment = 256;
  size_t bytes = 0;
  for (const SolverAllocation& allocation : allocations)
    bytes += RoundUp(allocation.bytes(), kAlignment);
  SPILLWAY_ASSIGN_OR_RETURN(Buffer memory, device.AllocateBytes(bytes));
  std::byte* next = memory.get();
  for (const SolverAllocation& allocation : allocations) {
    allocation.Assign(allocation.bytes() == 0 ? nullptr : next);
    next += RoundUp(allocation.bytes(), kAlignment);
  }
  return memory;
}

absl::StatusOr<std::vector<float>> DownloadFloats(Device& device, const float* source,
                                                  size_t count) {
  std::vector<float> values(count);
  device.CopyOut(values.data(), source, count * sizeof(float));
  SPILLWAY_RETURN_IF_ERROR(device.InsertFence()->Wait());
  return values;
}

}  // namespace spillway
