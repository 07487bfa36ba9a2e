#pragma once

#include <cuda_runtime_api.h>

namespace spillway::cuda {

// Looked up through the runtime, so that the binary starts on a machine without the driver.
// Null if the driver lacks it. Kernels use this too, so it must not include fmt, which nvcc
// rejects.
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
