// Takes the back end's place in builds without a CUDA compiler.

#include "kernels/cuda/card.h"
#include "kernels/cuda/card_memory.h"
#include "kernels/cuda/cuda_device.h"

namespace spillway {

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(const CudaOptions& /*options*/) {
  if (!cuda::HasNvidiaGpu()) return absl::NotFoundError("no NVIDIA GPU was found");
  return absl::FailedPreconditionError(
      "there is an NVIDIA GPU, but this binary was built without CUDA; install the driver and run "
      "scripts/build.sh");
}

absl::StatusOr<DeviceInfo> EstimateCard(int /*index*/) {
  return absl::FailedPreconditionError("this binary was built without CUDA");
}

}  // namespace spillway
