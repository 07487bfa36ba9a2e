#pragma once

// The product that takes any rows on any tier: a block's warps go through the inputs in step.

#include "kernels/cuda/matmul/operands.h"
#include "kernels/cuda/matmul/tiled/tiling.h"

namespace spillway::cuda {

struct Product : Operands {
  Tiling tiling;
  RecordPart part;
  JobList jobs;  // none, for one matrix
  int stage_bytes = 0;
  int input_row_bytes = 0;
  int input_warps_log2 = 0;
  int steps = 0;
};

using ProductKernel = void (*)(Product);
ProductKernel Sm80Kernel(const TiledMatrix& matrix, int block_rows);
ProductKernel Sm75Kernel(const TiledMatrix& matrix, int block_rows);
ProductKernel PortableKernel(const TiledMatrix& matrix, int block_rows);

cudaError_t PreloadTiledProducts(const LaunchContext& context);
cudaError_t RunTiledProduct(const LaunchContext& context, Product product);

}  // namespace spillway::cuda
