#pragma once

// Picks the kernel for a matmul with a TiledMatrix.

#include "kernels/cuda/launch_context.h"
#include "kernels/cuda/matmul/cublas/cublas.h"
#include "kernels/cuda/matmul/operands.h"

namespace spillway::cuda {

// The first leaves out block formats, of which a model uses few. The second must be called for
// those.
cudaError_t PreloadMatMuls(const LaunchContext& context);
cudaError_t PreloadMatMulsFor(const LaunchContext& context, const TiledMatrix& matrix);

// Enough for any number of rows up to `rows`.
size_t MatMulWorkspaceBytes(const LaunchContext& context, const TiledMatrix& matrix, int rows);

// Whether RunMatMul can also do the norm that yields its input, provided that IsFastRmsNorm holds.
bool MatMulFusesNorm(const LaunchContext& context, const TiledMatrix& matrix, int rows);
cudaError_t RunMatMul(const LaunchContext& context, const TiledMatrix& matrix, const MatMulOp& op,
                      const NormOp& norm = {}, bool follows_side_by_side = false);

// A grouped matmul: each job has its own expert's weights. No job has more than `op.rows` rows.
cudaError_t RunExpertMatMuls(const LaunchContext& context, const TiledMatrix& matrix,
                             const MatMulOp& op, const ExpertOperand& expert, const JobList& jobs);

// For many rows, the weights are dequantized to 16 bits a slab (a run of outputs) at a time, and
// cuBLAS multiplies them.
bool SlabsPayOff(const LaunchContext& context, const TiledMatrix& matrix, int rows);
size_t SlabWorkspace(const TiledMatrix& matrix, int rows);

// cudaErrorNotSupported means that the matmul is left to other kernels, with its output untouched.
cudaError_t RunSlabMatMul(const LaunchContext& context, const Cublas& cublas,
                          const TiledMatrix& matrix, const MatMulOp& op);

}  // namespace spillway::cuda
