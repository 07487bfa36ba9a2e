#include "kernels/cuda/matmul/tiled/tiling.h"

#include <algorithm>
#include <array>
#include <limits>

#include "kernels/cuda/matmul/blocks/block_kind.h"

namespace spillway::cuda {
namespace {

enum class Applies : uint8_t { kAlways, kIfSmall, kIfWide };

struct TilingRule {
  int max_rows;
  Applies applies;
  int output_warps;
  int input_warps;
  int blocks_per_multiprocessor;  // inputs are split until there are this many
  int min_steps;                  // for a split to be worth adding up
  int stages;
  int block_rows = kMaxBlockRows;
};

// Below this many strips for each multiprocessor, latency counts for more than bandwidth.
constexpr int kSmallStrips = 56;
// From this many tiles for each, small blocks fill the card without splitting.
constexpr int kWideTiles = 8;

// The first rule that applies wins. They are fitted to the output of matmul_benchmark. More rows
// want wider blocks, which fetch the inputs fewer times.
constexpr std::array<TilingRule, 10> kRules = {{
    {4, Applies::kIfSmall, 1, 8, 2, 3, 3},
    {8, Applies::kIfSmall, 2, 4, 2, 1, 2},
    {16, Applies::kIfWide, 4, 1, 2, 2, 3},
    {8, Applies::kAlways, 2, 4, 2, 1, 3},
    {16, Applies::kIfSmall, 4, 2, 1, 2, 2},
    {16, Applies::kAlways, 4, 2, 2, 2, 3},
    {32, Applies::kAlways, 4, 2, 2, 2, 2},
    {64, Applies::kIfSmall, 4, 2, 2, 1, 2, 32},
    {64, Applies::kAlways, 4, 1, 2, 2, 2},
    {std::numeric_limits<int>::max(), Applies::kAlways, 4, 1, 3, 2, 2},
}};

// Without asynchronous copies there is one stage, and more blocks hide each other's waits.
Tiling OlderTiling(Cores cores, int rows) {
  if (cores == Cores::kSm75) return {4, rows <= 32 ? 2 : 1, 1, 1};
  return {rows <= 4 ? 4 : 8, rows <= 4 ? 2 : 1, 1, 1, kPortableBlockRows, sizeof(float)};
}

int SplitsFor(const TiledMatrix& matrix, const Tiling& tiling, int rows, int wanted_blocks,
              int min_steps) {
  const int blocks =
      CeilDiv(matrix.tiles(), tiling.output_warps) * CeilDiv(rows, tiling.block_rows);
  const int steps = CeilDiv(matrix.strips_per_tile(), tiling.input_warps);
  return std::max(1, std::min(wanted_blocks / blocks, steps / min_steps));
}

// No more stages than there are steps, or than shared memory holds beside a block's own arrays.
Tiling WithStagesThatFit(const LaunchContext& context, const TiledMatrix& matrix, Tiling tiling,
                         int rows) {
  const int steps = CeilDiv(matrix.strips_per_tile(), tiling.input_warps * tiling.splits);
  tiling.stages = std::clamp(steps, 2, tiling.stages);
  // The largest strips, of 4 KiB, just leave two stages in 99 KiB under every rule.
  const int room = context.shared_bytes_limit - 1024 - StagedGridBytes(matrix);
  while (SharedBytes(matrix, tiling, rows) > room) --tiling.stages;
  return tiling;
}

}  // namespace

int SharedBytes(const TiledMatrix& matrix, const Tiling& tiling, int rows) {
  const int block_rows = std::min(rows, tiling.block_rows);
  const int sums = tiling.input_warps * block_rows * SumRowFloats(tiling) * 4;
  return std::max(tiling.stages * StageBytes(matrix, tiling, block_rows), sums);
}

Tiling ChooseTiling(const LaunchContext& context, const TiledMatrix& matrix, int rows) {
  if (context.cores != Cores::kSm80) {
    Tiling tiling = OlderTiling(context.cores, rows);
    tiling.splits = SplitsFor(
        matrix, tiling, rows,
        (rows == 1 && context.cores == Cores::kPortable ? 3 : 2) * context.multiprocessors, 2);
    return tiling;
  }
  const bool small =
      matrix.tiles() * matrix.strips_per_tile() < kSmallStrips * context.multiprocessors;
  const bool wide = matrix.tiles() >= kWideTiles * context.multiprocessors;
  const TilingRule& rule = *std::ranges::find_if(kRules, [&](const TilingRule& candidate) {
    return rows <= candidate.max_rows && (candidate.applies != Applies::kIfSmall || small) &&
           (candidate.applies != Applies::kIfWide || wide);
  });
  Tiling tiling = {rule.output_warps, rule.input_warps, 1, rule.stages, rule.block_rows};
  tiling.splits =
      SplitsFor(matrix, tiling, rows, rule.blocks_per_multiprocessor * context.multiprocessors,
                rule.min_steps);
  return WithStagesThatFit(context, matrix, tiling, rows);
}

Tiling ChooseExpertTiling(const LaunchContext& context, const TiledMatrix& matrix, int rows,
                          int jobs) {
  if (context.cores != Cores::kSm80) return OlderTiling(context.cores, rows);
  const int strips = matrix.strips_per_tile();
  const int tiles = jobs * matrix.tiles();
  Tiling tiling = {4, rows > 32 ? 1 : 2, 1, rows > 16 ? 2 : 3};
  if (rows <= 8 && (strips >= 12 || tiles < 4 * context.multiprocessors)) tiling = {2, 4, 1, 3};
  if (rows <= 2 && strips >= 8 && tiles < 3 * context.multiprocessors) tiling = {1, 8, 1, 3};
  return WithStagesThatFit(context, matrix, tiling, rows);
}

}  // namespace spillway::cuda
