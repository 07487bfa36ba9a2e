#include <algorithm>

#include "kernels/cuda/matmul/tiled/tiled_matmul.h"
#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

MatMulKernel KernelFor(const LaunchContext& context, const TiledMatrix& matrix, int block_rows) {
  if (context.cores == Cores::kSm80) return Sm80Kernel(matrix, block_rows);
  return context.cores == Cores::kSm75 ? Sm75Kernel(matrix, block_rows)
                                       : PortableKernel(matrix, block_rows);
}

}  // namespace

cudaError_t PreloadTiledMatMuls(const LaunchContext& context, const TiledMatrix& matrix) {
  const auto kernel = [&](int rows) { return KernelFor(context, matrix, rows); };
  return Preload(context, kernel(1), kernel(4), kernel(16), kernel(32), kernel(64));
}

cudaError_t RunTiledMatMul(const LaunchContext& context, TiledMatMul matmul) {
  const TiledMatrix& matrix = matmul.matrix;
  const Tiling& tiling = matmul.tiling;
  const int block_rows = std::min(matmul.op.rows, tiling.block_rows);
  matmul.stage_bytes = StageBytes(matrix, tiling, block_rows);
  matmul.input_row_bytes = InputRowBytes(matrix, tiling);
  matmul.input_warps_log2 = __builtin_ctz(tiling.input_warps);
  matmul.steps = CeilDiv(matrix.strips_per_tile(), tiling.input_warps);
  const int row_blocks = CeilDiv(matmul.op.rows, tiling.block_rows);
  const int columns = CeilDiv(matrix.tiles(), tiling.output_warps);
  const Grid grid = {matmul.jobs.count == 0 ? dim3(row_blocks, columns, tiling.splits)
                                            : dim3(columns, row_blocks, matmul.jobs.count),
                     tiling.output_warps * tiling.input_warps * kWarpSize,
                     SharedBytes(matrix, tiling, block_rows)};
  return Launch(context, KernelFor(context, matrix, block_rows), grid, matmul);
}

}  // namespace spillway::cuda
