#include "tests/tools/benchmarks/matmul_variants.h"

#include <fmt/core.h>

#include <bit>
#include <set>

#include "kernels/cuda/matmul/few_rows/few_rows_matmul.h"
#include "kernels/cuda/matmul/hopper/sm90_matmul.h"
#include "kernels/cuda/matmul/tiled/tiled_matmul.h"

namespace spillway::cuda {
namespace {

struct VariantList {
  void Add(const Tiling& tiling) {
    variants.push_back(
        {fmt::format("tiled {} {} {} {} {}", tiling.output_warps, tiling.input_warps, tiling.splits,
                     tiling.stages, tiling.block_rows),
         [&context = context, tiling](const TiledMatrix& weights, const MatMulOp& op) {
           return RunTiledMatMul(context, {{context, op, weights}, tiling});
         }});
  }

  void Add(const FewRowsTiling& tiling) {
    variants.push_back(
        {fmt::format("few {} {} {}", tiling.warps, tiling.block_tiles, tiling.depth),
         [&context = context, tiling](const TiledMatrix& weights, const MatMulOp& op) {
           return RunFewRowsMatMul(context, {{context, op, weights}, tiling});
         }});
  }

  void Add(const Sm90Tiling& tiling) {
    variants.push_back(
        {fmt::format("sm90 {} {} {} {}", tiling.block_rows, tiling.groups, tiling.splits,
                     tiling.input_stages),
         [&context = context, tiling](const TiledMatrix& weights, const MatMulOp& op) {
           return RunSm90MatMul(context, {context, op, weights}, tiling);
         }});
  }

  [[nodiscard]] bool Sensible(int blocks, int splits, int depth) const {
    return splits == 1 || (blocks * splits <= 5 * context.multiprocessors && splits <= depth);
  }

  void AddTiled(int block_rows) {
    for (int warps = 4; warps <= (std::min(rows, block_rows) <= 32 ? 8 : 4); warps *= 2) {
      for (int input_warps = 1; input_warps <= warps; input_warps *= 2) {
        for (const int splits : {1, 2, 3, 4, 5, 7, 9, 14}) {
          for (int stages = 2; stages <= kMaxStages; ++stages) {
            const Tiling tiling = {warps / input_warps, input_warps, splits, stages, block_rows};
            if (Sensible(CeilDiv(rows, block_rows) * CeilDiv(matrix.tiles(), tiling.output_warps),
                         splits, matrix.strips_per_tile() / input_warps) &&
                SharedBytes(matrix, tiling, rows) <
                    context.shared_bytes_limit - 1024 - StagedGridBytes(matrix)) {
              Add(tiling);
            }
          }
        }
      }
    }
  }

  void AddFewRows() {
    std::set<int> tile_counts;
    for (const int blocks : {1, 2, 3, 6})
      tile_counts.insert(
          std::min(kMaxFewRowsTiles, CeilDiv(matrix.tiles(), blocks * context.multiprocessors)));
    for (const int block_tiles : tile_counts) {
      for (const int warps : {4, kMaxFewRowsWarps}) {
        for (const int splits : {1, 2, 4}) {
          const FewRowsTiling tiling = {warps, block_tiles,
                                        CeilDiv(matrix.strips_per_tile(), splits)};
          if (Sensible(CeilDiv(matrix.tiles(), block_tiles), splits, matrix.strips_per_tile()) &&
              LayOutFewRows(context, matrix, tiling, rows).bytes <
                  context.shared_bytes_limit - 1024 - StagedGridBytes(matrix)) {
            Add(tiling);
          }
        }
      }
    }
  }

  void AddSm90(int block_rows) {
    for (int groups = 1; groups <= MaxSm90Groups(block_rows); ++groups) {
      const int blocks =
          CeilDiv(matrix.tiles(), groups * kWarpgroupWarps) * CeilDiv(rows, block_rows);
      for (const int splits : {1, 2, 3, 4, 6, 7, kMaxSm90Splits}) {
        for (const int input_stages : {2, 3, 4, 6}) {
          const Sm90Tiling tiling = {block_rows, groups, splits, input_stages};
          if (Sensible(blocks, splits, matrix.inputs / kSm90StageInputs) &&
              Sm90SharedBytes(matrix, tiling) <= kSm90SharedBytes) {
            Add(tiling);
          }
        }
      }
    }
  }

  const LaunchContext& context;
  const TiledMatrix& matrix;
  int rows;
  std::vector<MatMulVariant> variants;
};

}  // namespace

std::vector<MatMulVariant> MatMulVariants(const LaunchContext& context, const TiledMatrix& matrix,
                                          int rows) {
  VariantList list = {context, matrix, rows};
  list.Add(ChooseTiling(context, matrix, rows));
  if (rows <= kFewRows && context.cores != Cores::kPortable) list.AddFewRows();
  if (const std::optional<Sm90Tiling> chosen = ChooseSm90Tiling(context, matrix, rows)) {
    const int block_rows = std::clamp<int>(std::bit_ceil<unsigned>(rows), 16, 128);
    list.AddSm90(block_rows);
    if (block_rows > 16) list.AddSm90(block_rows / 2);
  } else if (context.cores == Cores::kSm80) {
    list.AddTiled(kMaxBlockRows);
    if (rows > kMaxBlockRows / 2) list.AddTiled(kMaxBlockRows / 2);
  }
  return list.variants;
}

}  // namespace spillway::cuda
