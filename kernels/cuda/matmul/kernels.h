#pragma once

#include "kernels/api/ops.h"
#include "kernels/cuda/launch_context.h"
#include "kernels/cuda/matmul/layouts.h"

namespace spillway::cuda {

cudaError_t PreloadPlainMatMul(const LaunchContext& context);
cudaError_t RunPlainMatMul(const LaunchContext& context, const PlainMatrix& matrix,
                           const MatMulOp& op);

// Fills the tiles from `first_tile` on with all of `source`.
cudaError_t PackTiles(cudaStream_t stream, const PlainMatrix& source, const TiledMatrix& target,
                      int first_tile);

// A run of stored rows that starts at a tile, for a GEMM that cuBLAS computes.
struct Slab {
  int first_output = 0;
  int outputs = 0;
};

cudaError_t PreloadSlabKernels(const LaunchContext& context, const TiledMatrix& matrix);
// Writes [slab.outputs][inputs] values of the matrix's dtype.
cudaError_t DequantizeSlab(const LaunchContext& context, const TiledMatrix& matrix,
                           const Slab& slab, void* values);
// Applies the op's epilogue to sums whose rows are `stride` (a multiple of 4) apart.
cudaError_t FinishSlab(const LaunchContext& context, const MatMulOp& op, const TiledMatrix& matrix,
                       const Slab& slab, const float* sums, int stride);

}  // namespace spillway::cuda
