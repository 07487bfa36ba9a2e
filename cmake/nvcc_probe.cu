// What the scripts have a CUDA toolkit compile before they choose it, with every kernel header.

#include "kernels/cuda/matmul/fragments.cuh"

cudaError_t InstantiateTemplates() {
  return spillway::cuda::ForEachEncoding([](const auto& /*matrix*/) { return cudaSuccess; });
}
