#pragma once

#include <memory>
#include <string>

#include "kernels/api/device.h"

namespace spillway {

struct CudaOptions {
  int index = 0;
  std::string tier = "auto";  // auto, sm90, sm80, sm75 or portable
  bool use_cublas = true;     // where the library is installed
};

// NotFound means that this machine has no NVIDIA GPU. Any other error says why the GPU that it
// has cannot be used, and what to do.
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(const CudaOptions& options);

}  // namespace spillway
