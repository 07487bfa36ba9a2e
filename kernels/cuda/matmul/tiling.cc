#include "kernels/cuda/matmul/tiling.h"

#include <algorithm>

namespace spillway::cuda {
namespace {

int BlockCount(const TiledMatrix& matrix, const Tiling& tiling, int rows) {
  return CeilDiv(matrix.tiles(), tiling.output_warps) * CeilDiv(rows, kMaxBlockRows);
}

}  // namespace

int SharedBytes(const TiledMatrix& matrix, const Tiling& tiling, int rows) {
  const int block_rows = std::min(rows, kMaxBlockRows);
  const int sums = tiling.input_warps * block_rows * SumRowFloats(tiling) * 4;
  return std::max(tiling.stages * StageBytes(matrix, tiling, block_rows), sums);
}

size_t SplitSumBytes(const TiledMatrix& matrix, const Tiling& tiling, int rows) {
  if (tiling.splits == 1) return 0;
  return sizeof(float) * tiling.splits * rows * matrix.tiles() * kTileOutputs;
}

Tiling ChooseTiling(const LaunchContext& context, const TiledMatrix& matrix, int rows) {
  Tiling tiling;
  tiling.output_warps = rows <= 8 ? 1 : 4;
  tiling.input_warps = rows <= 8 ? 8 : rows <= 32 ? 2 : 1;
  const int steps = CeilDiv(matrix.records_per_tile(), tiling.input_warps);
  const int wanted =
      (rows <= 8 ? 1 : 2) * context.multiprocessors / BlockCount(matrix, tiling, rows);
  tiling.splits = std::clamp(wanted, 1, std::max(1, steps / 3));
  tiling.stages = 3;
  while (SharedBytes(matrix, tiling, rows) > context.shared_bytes_limit) --tiling.stages;
  return tiling;
}

size_t TiledWorkspace(const LaunchContext& context, const TiledMatrix& matrix, int rows) {
  size_t most = 0;
  for (int count = rows; count > 0;
       count = count > kMaxBlockRows ? RoundUp(count, kMaxBlockRows) - kMaxBlockRows : count - 1) {
    most = std::max(most, SplitSumBytes(matrix, ChooseTiling(context, matrix, count), count));
  }
  return most;
}

}  // namespace spillway::cuda
