#pragma once

#include "kernels/cuda/matmul/few_rows/few_rows_matmul.h"
#include "kernels/cuda/matmul/few_rows/strip_queue.cuh"

namespace spillway::cuda {

// This block's part of a matmul with few rows: `depth` strips of each of `tiles` tiles. Counted
// tile by tile, they are dealt to the warps in runs of `warp_strips`.
struct FewRowsWork {
  __device__ explicit FewRowsWork(const FewRowsMatMul& matmul)
      : matrix(matmul.matrix.strips), gather(matmul.matrix.gather), rows(matmul.op.rows) {
    if (matmul.jobs.count > 0) FindJob(matmul.jobs, matmul.expert);
    first_tile = matmul.tiling.block_tiles * blockIdx.x;
    tiles = min(matmul.tiling.block_tiles, matmul.tiles - first_tile);
    first_strip = matmul.tiling.depth * blockIdx.y;
    depth = min(matmul.tiling.depth, matmul.strips_per_tile - first_strip);
    warp_strips = (tiles * depth + WarpCount() - 1) >> (__ffs(WarpCount()) - 1);
  }

  __device__ void FindJob(const JobList& jobs, const ExpertOperand& expert) {
    const ExpertJob job =
        jobs.routed != nullptr ? jobs.routed[blockIdx.z] : jobs.listed[blockIdx.z];
    matrix = job.record + expert.matrix_offset;
    if (expert.order_offset != 0)
      gather = reinterpret_cast<const int32_t*>(job.record + expert.order_offset);
    rows = job.rows;
    first_place = job.first_place;
    first_row = job.slice * expert.choices + first_place;
  }

  __device__ StripRun WarpRun() const {
    const int start = Warp() * warp_strips;
    const int tile = tiles == 1 ? 0 : start / depth;
    return {.matrix = matrix,
            .tile = first_tile + tile,
            .strip = first_strip + start - tile * depth,
            .first_strip = first_strip,
            .end_strip = first_strip + depth,
            .count = min(warp_strips, tiles * depth - start)};
  }

  // The first and the last warp that work on the block's tile number `tile`.
  __device__ int2 WarpsOn(int tile) const {
    return {tile * depth / warp_strips, ((tile + 1) * depth - 1) / warp_strips};
  }

  const std::byte* matrix;
  const int32_t* gather;
  int rows;
  int first_row = 0;  // of the output
  int first_place = 0;
  int first_tile;
  int tiles;
  int first_strip;
  int depth;
  int warp_strips;
};

}  // namespace spillway::cuda
