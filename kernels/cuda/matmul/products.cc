#include "kernels/cuda/matmul/products.h"

#include "kernels/cuda/matmul/few_rows/few_rows_product.h"
#include "kernels/cuda/matmul/hopper/sm90_product.h"
#include "kernels/cuda/matmul/tiled/tiled_product.h"

namespace spillway::cuda {
namespace {

// Of the blocks that meet in the workspace.
int WorkspaceSplits(const LaunchContext& context, const TiledMatrix& matrix, int rows) {
  if (const auto tiling = ChooseFewRowsTiling(context, matrix, rows))
    return tiling->SplitsOf(matrix);
  if (ChooseSm90Tiling(context, matrix, rows)) return 1;
  return ChooseTiling(context, matrix, rows).splits;
}

}  // namespace

cudaError_t PreloadProducts(const LaunchContext& context) {
  if (context.hopper) {
    if (const cudaError_t error = PreloadSm90Products(context)) return error;
  }
  if (context.cores != Cores::kPortable) {
    if (const cudaError_t error = PreloadFewRowsProducts(context)) return error;
  }
  return PreloadTiledProducts(context);
}

size_t ProductWorkspace(const LaunchContext& context, const TiledMatrix& matrix, int rows) {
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

bool ProductNormalises(const LaunchContext& context, const TiledMatrix& matrix, int rows) {
  return rows == 1 && matrix.gather == nullptr && ChooseFewRowsTiling(context, matrix, rows);
}

cudaError_t RunProduct(const LaunchContext& context, const TiledMatrix& matrix, const MatMulOp& op,
                       const NormOp& norm) {
  const Operands operands(op, matrix, context.counters);
  if (const auto tiling = ChooseFewRowsTiling(context, matrix, op.rows))
    return RunFewRowsProduct(context, {operands, *tiling, norm});
  if (const auto tiling = ChooseSm90Tiling(context, matrix, op.rows))
    return RunSm90Product(context, operands, *tiling);
  return RunTiledProduct(context, {operands, ChooseTiling(context, matrix, op.rows)});
}

cudaError_t RunJobProducts(const LaunchContext& context, const TiledMatrix& matrix,
                           const MatMulOp& op, const RecordPart& part, const JobList& jobs) {
  const Operands operands(op, matrix, context.counters);
  if (const auto tiling = ChooseFewRowsTiling(context, matrix, op.rows, jobs.count))
    return RunFewRowsProduct(context, {operands, *tiling, {}, part, jobs});
  return RunTiledProduct(
      context, {operands, ChooseExpertTiling(context, matrix, op.rows, jobs.count), part, jobs});
}

}  // namespace spillway::cuda
