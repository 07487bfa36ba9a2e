#pragma once

// The matmul on Hopper, with wgmma. The four warps of a warpgroup, each with a tile of its own,
// multiply the same inputs straight from shared memory. Blocks that split the inputs (split-K) add
// up their sums inside a cluster.

#include <algorithm>
#include <optional>

#include "kernels/cuda/launch_context.h"
#include "kernels/cuda/matmul/operands.h"

namespace spillway::cuda {

inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kSm90StageInputs = 128;
inline constexpr int kMaxSm90InputStages = 6;
inline constexpr int kMaxSm90Splits = 8;  // the largest portable cluster size
inline constexpr int kSm90Alignment = 1024;
inline constexpr int kSm90SharedBytes = 226 * 1024;

struct Sm90Tiling {
  int block_rows = 64;  // 16, 32, 64 or 128
  int groups = 1;       // warpgroups, side by side on the outputs
  int splits = 1;
  int input_stages = 3;
};

// More would leave too few registers for the sums.
constexpr int MaxSm90Groups(int block_rows) { return block_rows > 64 ? 2 : 3; }

// With more rows a strip lasts longer, and the inputs need the room.
constexpr int Sm90WeightStages(int block_rows) {
  return block_rows > 32 ? 2 : block_rows > 16 ? 3 : 4;
}

constexpr int Sm90SharedBytes(const TiledMatrix& matrix, const Sm90Tiling& tiling) {
  const int warps = tiling.groups * kWarpgroupWarps;
  const int rings =
      tiling.input_stages * tiling.block_rows * kSm90StageInputs * 2 +
      Sm90WeightStages(tiling.block_rows) * warps * (matrix.code_bytes() + matrix.scale_bytes());
  return kSm90Alignment + std::max(rings, tiling.block_rows * (warps * kTileOutputs + 4) * 4);
}

constexpr bool HasSm90Kernels(const LaunchContext& context, const TiledMatrix& matrix) {
  return context.hopper &&
         (!matrix.encoding.is_block() || HasSm90Kernels(KindOf(matrix.encoding.block.encoding)));
}

// Empty where the matmul needs another kernel.
std::optional<Sm90Tiling> ChooseSm90Tiling(const LaunchContext& context, const TiledMatrix& matrix,
                                           int rows);

cudaError_t PreloadSm90MatMuls(const LaunchContext& context, const TiledMatrix& matrix);
cudaError_t RunSm90MatMul(const LaunchContext& context, const Operands& operands,
                          const Sm90Tiling& tiling);

}  // namespace spillway::cuda
