#include <algorithm>

#include "kernels/cuda/matmul/few_rows/few_rows_matmul.h"

namespace spillway::cuda {
namespace {

// What a block's own arrays and the driver take of a multiprocessor's shared memory.
constexpr int kReservedSharedBytes = 2048;
constexpr int kBlocksPerMultiprocessor = 2;

// These are fitted to the output of matmul_benchmark.
constexpr int kMaxRowsOfOneMatrix = 4;
constexpr int kMaxUnsplitStrips = 80;
constexpr int kMinSplitStrips = 32;
constexpr int kMaxFewRowsSplits = 6;  // times rows, if only to make the inputs fit
// With several rows, some jobs are empty, and small blocks even that out.
constexpr int kJobBlockStrips = 96;

}  // namespace

FewRowsMemory LayOutFewRows(const LaunchContext& context, const TiledMatrix& matrix,
                            const FewRowsTiling& tiling, int rows) {
  const int held_strips = tiling.warps * (context.cores == Cores::kSm80 ? kFewRowsStages : 1);
  const int sum_slots = tiling.block_tiles + tiling.warps - 1;
  FewRowsMemory memory;
  memory.inputs_offset = held_strips * (matrix.code_bytes() + matrix.scale_bytes());
  // Rows are padded by 16 bytes, which spreads them over the banks.
  memory.input_row_bytes = tiling.depth * matrix.strip_inputs() * 2 + 16;
  memory.input_scales_offset = memory.inputs_offset + rows * memory.input_row_bytes;
  const int input_scales = matrix.encoding.block.encoding.is_grid() ? RoundUp(tiling.depth, 4) : 0;
  memory.sums_offset = memory.input_scales_offset + input_scales * 4;
  memory.bytes = memory.sums_offset + sum_slots * rows * kFewRowsSumFloats * 4;
  return memory;
}

std::optional<FewRowsTiling> ChooseFewRowsTiling(const LaunchContext& context,
                                                 const TiledMatrix& matrix, int rows, int jobs) {
  if (context.cores == Cores::kPortable || rows > (jobs > 0 ? kFewRows : kMaxRowsOfOneMatrix))
    return {};
  const int strips = matrix.strips_per_tile();
  const int all_tiles = matrix.tiles() * std::max(jobs, 1);
  // Blocks that are launched early land wherever there is room, so the load is even only if they
  // fill the GPU.
  const int resident_blocks = kBlocksPerMultiprocessor * context.multiprocessors;
  int block_tiles = std::min(CeilDiv(all_tiles, resident_blocks), kMaxFewRowsTiles / rows);
  if (jobs > 0 && rows > 1) block_tiles = std::min(block_tiles, CeilDiv(kJobBlockStrips, strips));
  int min_splits = 1;
  if (jobs == 0 && strips > kMaxUnsplitStrips)
    min_splits = std::clamp(resident_blocks / all_tiles, 1, CeilDiv(strips, kMinSplitStrips));
  // A warp takes longer over a strip of a block format, so idle multiprocessors are worth a split
  // sooner, and soonest for grids.
  const int idle_factor = resident_blocks / all_tiles;
  if (jobs == 0 && min_splits == 1 && matrix.encoding.is_block() &&
      idle_factor >= (matrix.encoding.block.encoding.is_grid() ? 2 : 4)) {
    min_splits = std::min(idle_factor, CeilDiv(strips, kMaxFewRowsWarps));
  }
  const int room = std::min(context.shared_bytes_limit,
                            context.multiprocessor_shared_bytes / kBlocksPerMultiprocessor) -
                   kReservedSharedBytes - StagedGridBytes(matrix);
  // On GeForce cards, the largest strips of block formats leave room for only half of the warps.
  const int min_warps = kMaxFewRowsWarps / (matrix.encoding.is_block() ? 2 : 1);
  const int max_splits = jobs > 0 ? 1 : std::max(min_splits, kMaxFewRowsSplits / rows);
  for (int splits = min_splits; splits <= max_splits; ++splits) {
    for (int warps = kMaxFewRowsWarps; warps >= min_warps; warps /= 2) {
      const FewRowsTiling tiling = {warps, block_tiles, CeilDiv(strips, splits)};
      if (LayOutFewRows(context, matrix, tiling, rows).bytes <= room) return tiling;
    }
  }
  return {};
}

}  // namespace spillway::cuda
