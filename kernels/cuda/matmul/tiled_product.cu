#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/matmul/tiled_product.h"

namespace spillway::cuda {
namespace {

ProductKernel KernelFor(const LaunchContext& context, const TiledMatrix& matrix, int block_rows) {
  if (context.cores == Cores::kSm80) return Sm80Kernel(matrix, block_rows);
  return context.cores == Cores::kSm75 ? Sm75Kernel(matrix, block_rows)
                                       : PortableKernel(matrix, block_rows);
}

cudaError_t RunProduct(const LaunchContext& context, Product& product, dim3 blocks) {
  const TiledMatrix& matrix = product.matrix;
  const Tiling& tiling = product.tiling;
  const int block_rows = std::min(product.op.rows, tiling.block_rows);
  product.counters = context.counters;
  product.strips_per_tile = matrix.strips_per_tile();
  product.code_bytes = matrix.code_bytes();
  product.scale_bytes = matrix.scale_bytes();
  product.stage_bytes = StageBytes(matrix, tiling, block_rows);
  product.input_row_bytes = InputRowBytes(matrix, tiling);
  product.input_warps_log2 = __builtin_ctz(tiling.input_warps);
  product.steps = CeilDiv(matrix.strips_per_tile(), tiling.input_warps);
  const Grid grid = {blocks, tiling.output_warps * tiling.input_warps * kWarpSize,
                     SharedBytes(matrix, tiling, block_rows)};
  return Launch(context, KernelFor(context, matrix, block_rows), grid, product);
}

}  // namespace

cudaError_t PreloadTiledProducts(const LaunchContext& context) {
  return ForEachEncoding([&](const TiledMatrix& matrix) {
    const auto kernel = [&](int rows) { return KernelFor(context, matrix, rows); };
    return Preload(context, kernel(1), kernel(4), kernel(16), kernel(32), kernel(64));
  });
}

cudaError_t RunTiledMatMul(const LaunchContext& context, const TiledMatrix& matrix,
                           const Tiling& tiling, const MatMulOp& op) {
  Product product = {op, matrix, tiling};
  return RunProduct(context, product,
                    dim3(CeilDiv(op.rows, tiling.block_rows),
                         CeilDiv(matrix.tiles(), tiling.output_warps), tiling.splits));
}

cudaError_t RunTiledJobs(const LaunchContext& context, const TiledMatrix& matrix,
                         const MatMulOp& op, const RecordPart& part, const JobList& jobs) {
  const Tiling tiling = ChooseExpertTiling(context, matrix, op.rows, jobs.count);
  Product product = {.op = op, .matrix = matrix, .tiling = tiling, .part = part, .jobs = jobs};
  return RunProduct(context, product,
                    dim3(CeilDiv(matrix.tiles(), tiling.output_warps),
                         CeilDiv(op.rows, tiling.block_rows), jobs.count));
}

}  // namespace spillway::cuda
