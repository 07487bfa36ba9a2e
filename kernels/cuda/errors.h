#pragma once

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

}  // namespace spillway::cuda
