#pragma once

// The GEMV-like matmul for up to eight rows, which is bound by memory bandwidth and latency. A
// block holds all of its inputs, and each of its warps streams an equal run of the block's strips.

#include <optional>

#include "kernels/cuda/launch_context.h"
#include "kernels/cuda/matmul/operands.h"

namespace spillway::cuda {

inline constexpr int kFewRows = 8;
inline constexpr int kMaxFewRowsWarps = 8;
inline constexpr int kMaxFewRowsTiles = 64;  // of a block
// More strips in flight only delay the loads that a step waits for.
inline constexpr int kFewRowsStages = 2;
inline constexpr int kFewRowsSumFloats = kTileOutputs + 4;  // padded across the banks

struct FewRowsTiling {
  // Split-K: the number of blocks that divide the inputs of the same tiles.
  [[nodiscard]] int SplitsOf(const TiledMatrix& matrix) const {
    return CeilDiv(matrix.strips_per_tile(), depth);
  }

  int warps = 8;  // a power of two
  int block_tiles = 1;
  int depth = 1;  // a block's strips in each tile
};

// In shared memory, the warps' strips are followed by the inputs, then by the sums.
struct FewRowsMemory {
  int inputs_offset = 0;
  int input_row_bytes = 0;
  int input_scales_offset = 0;  // only grids have any
  int sums_offset = 0;
  int bytes = 0;
};
FewRowsMemory LayOutFewRows(const LaunchContext& context, const TiledMatrix& matrix,
                            const FewRowsTiling& tiling, int rows);

// Empty where the matmul needs another kernel. `jobs` is 0 for one matrix.
std::optional<FewRowsTiling> ChooseFewRowsTiling(const LaunchContext& context,
                                                 const TiledMatrix& matrix, int rows, int jobs = 0);

struct FewRowsMatMul : Operands {
  FewRowsTiling tiling;
  NormOp norm;  // if it has rows, every block computes its inputs with this fused norm
  ExpertOperand expert;
  JobList jobs;
  FewRowsMemory memory;
  // The kernel before this one has a fused norm and leads_side_by_side.
  bool follows_side_by_side = false;
};

cudaError_t PreloadFewRowsMatMuls(const LaunchContext& context, const TiledMatrix& matrix);
cudaError_t RunFewRowsMatMul(const LaunchContext& context, FewRowsMatMul matmul);

}  // namespace spillway::cuda
