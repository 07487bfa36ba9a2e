#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/launch_context.h"

// Lets a kernel index its arguments without copying them to local memory. Pascal makes a copy
// instead.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define SPILLWAY_GRID_CONSTANT const
#else
#define SPILLWAY_GRID_CONSTANT const __grid_constant__
#endif

namespace spillway::cuda {

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  int cluster_blocks = 1;  // along x; more than one needs overlap_launches
};

// The kernel must call AwaitEarlierKernels before it touches what any other kernel writes or reads,
// unless the kernel before it has waited for that one before letting this one start.
template <typename... Params, typename... Args>
cudaError_t Launch(const LaunchContext& context, void (*kernel)(Params...), const Grid& grid,
                   const Args&... args) {
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(grid.cluster_blocks), 1, 1};
  cudaLaunchConfig_t config = {};
  config.gridDim = grid.blocks;
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = context.stream;
  config.attrs = attributes;
  config.numAttrs = grid.cluster_blocks > 1 ? 2 : context.overlap_launches ? 1 : 0;
  return cudaLaunchKernelEx(&config, kernel, args...);
}

// Loads the kernels now, so that no request waits for that, and lifts their shared memory limit.
template <typename... Kernels>
cudaError_t Preload(const LaunchContext& context, Kernels... kernels) {
  for (const void* kernel : {reinterpret_cast<const void*>(kernels)...}) {
    cudaFuncAttributes attributes = {};
    if (const cudaError_t error = cudaFuncGetAttributes(&attributes, kernel)) return error;
    const int dynamic = context.shared_bytes_limit - static_cast<int>(attributes.sharedSizeBytes);
    if (const cudaError_t error =
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic)) {
      return error;
    }
    // Kernels can only share a multiprocessor if they split its cache the same way.
    if (!context.overlap_launches) continue;
    if (const cudaError_t error =
            cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                 cudaSharedmemCarveoutMaxShared)) {
      return error;
    }
  }
  return cudaSuccess;
}

// These two implement programmatic dependent launch. Before sm90 they do nothing, since kernels do
// not overlap there.
__device__ inline void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace spillway::cuda
