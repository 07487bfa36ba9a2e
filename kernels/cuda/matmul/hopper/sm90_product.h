#pragma once

// The product on Hopper. Four warps, each with a tile of its own, multiply the same inputs straight
// from shared memory, and blocks that split the inputs add up their sums inside a cluster.

#include <algorithm>
#include <optional>

#include "kernels/cuda/launch_context.h"
#include "kernels/cuda/matmul/operands.h"

namespace spillway::cuda {

inline constexpr int kGroupWarps = 4;
inline constexpr int kSm90StageInputs = 128;
inline constexpr int kMostSm90InputStages = 6;
inline constexpr int kMostSm90Splits = 8;  // the largest cluster that needs no special leave
inline constexpr int kSm90Alignment = 1024;
inline constexpr int kSm90SharedBytes = 226 * 1024;

struct Sm90Tiling {
  int block_rows = 64;  // 16, 32, 64 or 128
  int groups = 1;       // of four warps, side by side
  int splits = 1;
  int input_stages = 3;
};

// More would leave too few registers for the sums.
constexpr int MostSm90Groups(int block_rows) { return block_rows > 64 ? 2 : 3; }

// With more rows a strip lasts longer, and the inputs need the room.
constexpr int Sm90WeightStages(int block_rows) {
  return block_rows > 32 ? 2 : block_rows > 16 ? 3 : 4;
}

constexpr int Sm90SharedBytes(const TiledMatrix& matrix, const Sm90Tiling& tiling) {
  const int warps = tiling.groups * kGroupWarps;
  const int rings =
      tiling.input_stages * tiling.block_rows * kSm90StageInputs * 2 +
      Sm90WeightStages(tiling.block_rows) * warps * (matrix.code_bytes() + matrix.scale_bytes());
  return kSm90Alignment + std::max(rings, tiling.block_rows * (warps * kTileOutputs + 4) * 4);
}

// Empty where the product needs another kernel.
std::optional<Sm90Tiling> ChooseSm90Tiling(const LaunchContext& context, const TiledMatrix& matrix,
                                           int rows);

cudaError_t PreloadSm90Products(const LaunchContext& context);
cudaError_t RunSm90Product(const LaunchContext& context, const Operands& operands,
                           const Sm90Tiling& tiling);

}  // namespace spillway::cuda
