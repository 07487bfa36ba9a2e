#pragma once

#include "kernels/cuda/launch_context.h"
#include "kernels/cuda/matmul/layouts.h"

namespace spillway::cuda {

inline constexpr int kMaxBlockRows = 64;
inline constexpr int kPortableBlockRows = 16;
inline constexpr int kMaxTiledThreads = 256;  // half as many beyond 32 rows
inline constexpr int kMaxStages = 3;

// How a matmul is divided among blocks and warps. At each step a warp takes one strip of one tile.
struct Tiling {
  int output_warps = 1;  // a block's warps lie side by side on this many tiles,
  int input_warps = 1;   // and this many (a power of two) deep along the inputs
  int splits = 1;        // split-K: blocks that divide the inputs of the same tiles
  int stages = 2;        // steps that shared memory holds
  int block_rows = kMaxBlockRows;
  int input_bytes = 2;  // of a value in shared memory
};

// Rows are padded by 16 bytes, which spreads them over the banks of shared memory.
constexpr int InputRowBytes(const TiledMatrix& matrix, const Tiling& tiling) {
  return tiling.input_warps * matrix.strip_inputs() * tiling.input_bytes + 16;
}

constexpr int StageBytes(const TiledMatrix& matrix, const Tiling& tiling, int block_rows) {
  return tiling.output_warps * tiling.input_warps * (matrix.code_bytes() + matrix.scale_bytes()) +
         block_rows * InputRowBytes(matrix, tiling);
}

constexpr int SumRowFloats(const Tiling& tiling) { return tiling.output_warps * kTileOutputs + 4; }

int SharedBytes(const TiledMatrix& matrix, const Tiling& tiling, int rows);

Tiling ChooseTiling(const LaunchContext& context, const TiledMatrix& matrix, int rows);

// For `jobs` matmuls at once, which leave no need to split inputs between blocks.
Tiling ChooseExpertTiling(const LaunchContext& context, const TiledMatrix& matrix, int rows,
                          int jobs);

}  // namespace spillway::cuda
