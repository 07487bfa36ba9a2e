#pragma once

// Helpers for calling CUDA's runtime and driver.

#include <cuda_runtime_api.h>

#include <string_view>

#include "base/status.h"

namespace spillway::cuda {

// `action` completes "could not ...".
inline absl::Status ToStatus(cudaError_t error, std::string_view action) {
  if (error == cudaSuccess) return absl::OkStatus();
  const std::string message =
      fmt::format("the GPU could not {}: {}", action, cudaGetErrorString(error));
  return error == cudaErrorMemoryAllocation ? absl::ResourceExhaustedError(message)
                                            : absl::InternalError(message);
}

// Looked up through the runtime, so that the binary starts on a machine without the driver.
// Null if the driver lacks it.
template <typename Function>
Function* FindInDriver(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr);
#else
  cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr);
#endif
  return reinterpret_cast<Function*>(address);
}

}  // namespace spillway::cuda
