#pragma once

// What every kernel for a matmul with a TiledMatrix is given.

#include "kernels/api/expert_ops.h"
#include "kernels/cuda/matmul/blocks/block_kind.h"
#include "kernels/cuda/matmul/layouts.h"

namespace spillway::cuda {

// Sizes that would cost a division in every thread are worked out here.
struct Operands {
  Operands(const LaunchContext& context, const MatMulOp& matmul, const TiledMatrix& weights)
      : op(matmul),
        matrix(weights),
        counters(context.counters),
        tiles(weights.tiles()),
        strips_per_tile(weights.strips_per_tile()),
        tile_bytes(weights.tile_bytes()),
        code_bytes(weights.code_bytes()),
        scale_bytes(weights.scale_bytes()),
        tables(BlockTablesFor(context, weights)) {}

  MatMulOp op;
  TiledMatrix matrix;
  uint32_t* counters;
  int tiles;
  int strips_per_tile;
  size_t tile_bytes;
  int code_bytes;
  int scale_bytes;
  BlockTables tables;
};

// Jobs that the host lists are passed as kernel arguments, which saves a copy and its latency.
struct JobList {
  const ExpertJob* routed = nullptr;
  int count = 0;
  std::array<ExpertJob, 64> listed;
};

// Which of the two matrices in an expert's record (see ExpertFormat) a matmul uses.
struct ExpertOperand {
  size_t matrix_offset = 0;
  size_t order_offset = 0;  // 0 if there is no input order
  int choices = 0;
  const int32_t* place_rows = nullptr;  // without it, the input has a row for each slice and place
};

}  // namespace spillway::cuda
