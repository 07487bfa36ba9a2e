// What the scripts have a CUDA toolkit compile before they choose it, with every kernel header.

#include "kernels/cuda/matmul/strips.cuh"

int InstantiateTemplates(const spillway::TiledMatrix& matrix) {
  return spillway::cuda::WithStripFormat(matrix, [&]<typename Format>() { return Format::kBits; });
}
