#include "kernels/cuda/card.h"

#include <cuda_runtime_api.h>

#include <algorithm>

#include "kernels/cuda/small_ops/kernels.h"

namespace spillway::cuda {
namespace {

template <typename... Args>
absl::Status Unusable(fmt::format_string<Args...> format, Args&&... args) {
  return absl::FailedPreconditionError(fmt::format(format, std::forward<Args>(args)...));
}

absl::Status ExplainNoCards(cudaError_t error) {
  if (error == cudaErrorNoDevice) return absl::NotFoundError("no NVIDIA GPU is visible");
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) {
    if (!HasNvidiaGpu()) return absl::NotFoundError("no NVIDIA GPU was found");
    return Unusable("there is an NVIDIA GPU, but libcuda.so.1 is missing; install its driver");
  }
  if (error == cudaErrorInsufficientDriver) {
    return Unusable(
        "the NVIDIA driver runs CUDA {}.{}, but this build needs {}.0; update the driver, or "
        "rebuild with scripts/build.sh",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (!HasNvidiaGpu()) return absl::NotFoundError("no NVIDIA GPU was found");
  return Unusable("CUDA did not start ({}); check that nvidia-smi works",
                  cudaGetErrorString(error));
}

}  // namespace

absl::StatusOr<Card> OpenCard(int index) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count)) return ExplainNoCards(error);
  if (index < 0 || index >= count) {
    return InvalidArgument("there is no GPU {}; choose from cuda:0 to cuda:{}", index, count - 1);
  }
  cudaDeviceProp properties = {};
  cudaError_t error = cudaGetDeviceProperties(&properties, index);
  if (error == cudaSuccess) error = cudaSetDevice(index);
  if (error != cudaSuccess) {
    return Unusable("GPU {} could not be opened ({}); see with nvidia-smi what is using it", index,
                    cudaGetErrorString(error));
  }
  const std::string name = properties.name;
  int compiled = 0;
  error = GetCompiledCapability(&compiled);
  if (error != cudaSuccess) {
    return Unusable(
        "this build has no kernels that run on the {}, compute capability {}.{} ({}); rebuild on "
        "this machine with scripts/build.sh",
        name, properties.major, properties.minor, cudaGetErrorString(error));
  }
  return Card{index,
              name,
              std::min(compiled, properties.major * 10 + properties.minor),
              properties.multiProcessorCount,
              static_cast<int>(properties.sharedMemPerMultiprocessor),
              properties.major == 9,
              properties.integrated != 0};
}

}  // namespace spillway::cuda
