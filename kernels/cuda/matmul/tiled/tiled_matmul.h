#pragma once

// The matmul that takes any rows on any tier: a block's warps go through the inputs in lockstep.

#include "kernels/cuda/matmul/operands.h"
#include "kernels/cuda/matmul/tiled/tiling.h"

namespace spillway::cuda {

struct TiledMatMul : Operands {
  Tiling tiling;
  ExpertOperand expert;
  JobList jobs;  // none, for one matrix
  int stage_bytes = 0;
  int input_row_bytes = 0;
  int input_warps_log2 = 0;
  int steps = 0;
};

using MatMulKernel = void (*)(TiledMatMul);
MatMulKernel Sm80Kernel(const TiledMatrix& matrix, int block_rows);
MatMulKernel Sm75Kernel(const TiledMatrix& matrix, int block_rows);
MatMulKernel PortableKernel(const TiledMatrix& matrix, int block_rows);

cudaError_t PreloadTiledMatMuls(const LaunchContext& context, const TiledMatrix& matrix);
cudaError_t RunTiledMatMul(const LaunchContext& context, TiledMatMul matmul);

}  // namespace spillway::cuda
