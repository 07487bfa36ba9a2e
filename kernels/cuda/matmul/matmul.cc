#include "kernels/cuda/matmul/matmul.h"

#include "kernels/cuda/matmul/few_rows/few_rows_matmul.h"
#include "kernels/cuda/matmul/hopper/sm90_matmul.h"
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

cudaError_t PreloadMatMuls(const LaunchContext& context) {
  if (context.hopper) {
    if (const cudaError_t error = PreloadSm90MatMuls(context)) return error;
  }
  if (context.cores != Cores::kPortable) {
    if (const cudaError_t error = PreloadFewRowsMatMuls(context)) return error;
  }
  return PreloadTiledMatMuls(context);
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
                      const NormOp& norm) {
  const Operands operands(op, matrix, context.counters);
  if (const auto tiling = ChooseFewRowsTiling(context, matrix, op.rows))
    return RunFewRowsMatMul(context, {operands, *tiling, norm});
  if (const auto tiling = ChooseSm90Tiling(context, matrix, op.rows))
    return RunSm90MatMul(context, operands, *tiling);
  return RunTiledMatMul(context, {operands, ChooseTiling(context, matrix, op.rows)});
}

cudaError_t RunExpertMatMuls(const LaunchContext& context, const TiledMatrix& matrix,
                             const MatMulOp& op, const ExpertOperand& expert, const JobList& jobs) {
  const Operands operands(op, matrix, context.counters);
  if (const auto tiling = ChooseFewRowsTiling(context, matrix, op.rows, jobs.count))
    return RunFewRowsMatMul(context, {operands, *tiling, {}, expert, jobs});
  return RunTiledMatMul(
      context, {operands, ChooseExpertTiling(context, matrix, op.rows, jobs.count), expert, jobs});
}

}  // namespace spillway::cuda
