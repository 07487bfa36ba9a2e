// The rules are fitted to the output of matmul_benchmark.

#include <algorithm>
#include <bit>

#include "kernels/cuda/matmul/hopper/sm90_matmul.h"

namespace spillway::cuda {
namespace {

// Beyond this many stages, fetching the inputs once for two warpgroups beats having more blocks.
constexpr int kMaxShallowStages = 64;

int BlockRowsFor(int rows, bool deep) {
  const int fitting = std::clamp(static_cast<int>(std::bit_ceil<unsigned>(rows)), 16, 128);
  // Two blocks of 64 rows spread more evenly than one of 128.
  return rows <= 128 && !deep ? std::min(fitting, 64) : fitting;
}

}  // namespace

std::optional<Sm90Tiling> ChooseSm90Tiling(const LaunchContext& context, const TiledMatrix& matrix,
                                           int rows) {
  const int stage_strips = kSm90StageInputs / matrix.strip_inputs();
  if (!HasSm90Kernels(context, matrix) || matrix.gather != nullptr ||
      matrix.strips_per_tile() % stage_strips != 0)
    return {};
  const int stages = matrix.strips_per_tile() / stage_strips;
  const bool deep = stages > kMaxShallowStages;
  Sm90Tiling tiling = {BlockRowsFor(rows, deep)};
  const int columns = CeilDiv(matrix.tiles(), kWarpgroupWarps);
  const int all_groups = columns * CeilDiv(rows, tiling.block_rows);
  if (all_groups >= context.multiprocessors) {
    const int wanted = CeilDiv(all_groups, context.multiprocessors);
    const int max_groups = MaxSm90Groups(tiling.block_rows);
    // Past one wave, blocks of one warpgroup fill the gaps best, unless their inputs are too many
    // to refetch.
    tiling.groups = wanted <= max_groups ? wanted : tiling.block_rows > 64 ? max_groups : 1;
  } else {
    tiling.groups = deep && columns > 1 ? 2 : 1;
    const int resident_blocks = context.multiprocessors * (tiling.block_rows <= 32 ? 8 : 7) / 4;
    tiling.splits = std::clamp(resident_blocks / all_groups, 1, std::min(kMaxSm90Splits, stages));
  }
  // Long rings also keep blocks that are launched early from crowding onto a few multiprocessors.
  if (tiling.block_rows <= 32) {
    tiling.input_stages = kMaxSm90InputStages;
  } else if (tiling.block_rows == 64 && (tiling.splits > 1 || tiling.groups > 1)) {
    tiling.input_stages = 4;
  }
  return tiling;
}

}  // namespace spillway::cuda
