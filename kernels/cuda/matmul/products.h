#pragma once

// Picks the kernel for a product with a TiledMatrix.

#include "kernels/cuda/launch_context.h"
#include "kernels/cuda/matmul/operands.h"

namespace spillway::cuda {

cudaError_t PreloadProducts(const LaunchContext& context);

// The most that up to `rows` rows need.
size_t ProductWorkspace(const LaunchContext& context, const TiledMatrix& matrix, int rows);

// Whether RunProduct can also do the norm that yields its input, if that IsUsualNorm.
bool ProductNormalises(const LaunchContext& context, const TiledMatrix& matrix, int rows);
cudaError_t RunProduct(const LaunchContext& context, const TiledMatrix& matrix, const MatMulOp& op,
                       const NormOp& norm = {});

// With a record for each job. `op.rows` is the most that a job has.
cudaError_t RunJobProducts(const LaunchContext& context, const TiledMatrix& matrix,
                           const MatMulOp& op, const RecordPart& part, const JobList& jobs);

}  // namespace spillway::cuda
