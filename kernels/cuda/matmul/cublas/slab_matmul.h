#pragma once

// Products with many rows: weights are expanded to 16 bits a slab at a time, for cuBLAS.

#include "kernels/cuda/launch_context.h"
#include "kernels/cuda/matmul/cublas/cublas.h"
#include "kernels/cuda/matmul/layouts.h"

namespace spillway::cuda {

bool SlabsPayOff(const LaunchContext& context, const TiledMatrix& matrix, int rows);
size_t SlabWorkspace(const TiledMatrix& matrix, int rows);

// cudaErrorNotSupported means that the product is left to other kernels, with its output untouched.
cudaError_t RunSlabMatMul(const LaunchContext& context, const Cublas& cublas,
                          const TiledMatrix& matrix, const MatMulOp& op);

}  // namespace spillway::cuda
