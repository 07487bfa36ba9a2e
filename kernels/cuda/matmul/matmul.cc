#include "kernels/cuda/matmul/matmul.h"

#include "kernels/cuda/matmul/few_rows/few_rows_matmul.h"
#include "kernels/cuda/matmul/hopper/sm90_matmul.h"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/tiled/tiled_matmul.h"

namespace spillway::cuda {
namespace {

// The number of split-K blocks that add up their sums through the workspace.
int WorkspaceSplits(const LaunchContext& context, const TiledMatrix& matrix, int rows) {
  if (const auto tiling = ChooseFewRowsTiling(context, matrix, rows))
    return tiling->SplitsOf(matrix);
  if (ChooseSm90Tiling(context, matrix, rows)) return 1;
  return ChooseTiling(context, matrix, rows).splits;
}

}  // namespace

cudaError_t PreloadMatMulsFor(const LaunchContext& context, const TiledMatrix& matrix) {
  if (HasSm90Kernels(context, matrix)) {
    if (const cudaError_t error = PreloadSm90MatMuls(context, matrix)) return error;
  }
  if (context.cores == Cores::kSm80) {
    if (const cudaError_t error = PreloadSlabKernels(context, matrix)) return error;
  }
  if (context.cores != Cores::kPortable) {
    if (const cudaError_t error = PreloadFewRowsMatMuls(context, matrix)) return error;
  }
  return PreloadTiledMatMuls(context, matrix);
}

cudaError_t PreloadMatMuls(const LaunchContext& context) {
  // One of each encoding that has kernels of its own.
  static constexpr auto kEncodings = std::to_array<TileEncoding>(
      {{4, 128}, {4, 64}, {2, 128}, {4, 32}, {4, 16}, {8, 32}, {8, 16}, {16, 32}});
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    for (const TileEncoding& encoding : kEncodings) {
      if (const cudaError_t error =
              PreloadMatMulsFor(context, {.encoding = encoding, .dtype = dtype}))
        return error;
    }
  }
  return cudaSuccess;
}

size_t MatMulWorkspaceBytes(const LaunchContext& context, const TiledMatrix& matrix, int rows) {
  size_t max_rows = 0;
  for (int count = 1; count <= rows; ++count) {
    if (const size_t splits = WorkspaceSplits(context, matrix, count); splits > 1)
      max_rows = std::max(max_rows, splits * count);
    // Beyond the rules for few rows, only the last count with each number of blocks matters.
    if (count >= kMaxBlockRows)
      count = std::max(count, std::min(count + kPortableBlockRows, rows) - 1);
  }
  return sizeof(float) * max_rows * matrix.tiles() * kTileOutputs;
}

bool MatMulFusesNorm(const LaunchContext& context, const TiledMatrix& matrix, int rows) {
  return rows == 1 && matrix.gather == nullptr && ChooseFewRowsTiling(context, matrix, rows);
}

cudaError_t RunMatMul(const LaunchContext& context, const TiledMatrix& matrix, const MatMulOp& op,
                      const NormOp& norm, bool follows_side_by_side) {
  const Operands operands(context, op, matrix);
  if (const auto tiling = ChooseFewRowsTiling(context, matrix, op.rows))
    return RunFewRowsMatMul(context, {operands, *tiling, norm, {}, {}, {}, follows_side_by_side});
  if (const auto tiling = ChooseSm90Tiling(context, matrix, op.rows))
    return RunSm90MatMul(context, operands, *tiling);
  return RunTiledMatMul(context, {operands, ChooseTiling(context, matrix, op.rows)});
}

cudaError_t RunExpertMatMuls(const LaunchContext& context, const TiledMatrix& matrix,
                             const MatMulOp& op, const ExpertOperand& expert, const JobList& jobs) {
  const Operands operands(context, op, matrix);
  if (const auto tiling = ChooseFewRowsTiling(context, matrix, op.rows, jobs.count))
    return RunFewRowsMatMul(context, {operands, *tiling, {}, expert, jobs});
  return RunTiledMatMul(
      context, {operands, ChooseExpertTiling(context, matrix, op.rows, jobs.count), expert, jobs});
}

}  // namespace spillway::cuda
