// Stands in for the back end in builds without a CUDA compiler.

#include <filesystem>

#include "kernels/cuda/cuda_device.h"

namespace spillway {

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(const CudaOptions& /*options*/) {
  std::error_code ignored;
  const bool has_driver = std::filesystem::exists("/dev/nvidiactl", ignored) ||
                          std::filesystem::exists("/dev/dxg", ignored);
  if (!has_driver) return absl::NotFoundError("no NVIDIA GPU was found");
  return absl::FailedPreconditionError(
      "this binary was built without CUDA; run scripts/build.sh on this machine to add it");
}

}  // namespace spillway
