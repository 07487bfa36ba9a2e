#pragma once

#include "kernels/cuda/matmul/few_rows_product.h"
#include "kernels/cuda/matmul/strip_queue.cuh"

namespace spillway::cuda {

// The part of a product with few rows that falls to this block: `depth` strips of each of `tiles`
// tiles. Counted tile by tile, they are dealt to the first `busy_warps` warps in equal runs.
struct FewRowsShare {
  __device__ explicit FewRowsShare(const FewRowsProduct& product)
      : matrix(product.matrix.strips), gather(product.matrix.gather), rows(product.op.rows) {
    if (product.jobs.count > 0) FindJob(product.jobs, product.part);
    first_tile = product.matrix.tiles() * blockIdx.x / gridDim.x;
    tiles = product.matrix.tiles() * (blockIdx.x + 1) / gridDim.x - first_tile;
    first_strip = product.strips_per_tile * blockIdx.y / gridDim.y;
    depth = product.strips_per_tile * (blockIdx.y + 1) / gridDim.y - first_strip;
    busy_warps = min(WarpCount(), tiles * depth);
  }

  __device__ void FindJob(const JobList& jobs, const RecordPart& part) {
    const ExpertJob job =
        jobs.routed != nullptr ? jobs.routed[blockIdx.z] : jobs.listed[blockIdx.z];
    matrix = job.record + part.matrix_offset;
    if (part.order_offset != 0)
      gather = reinterpret_cast<const int32_t*>(job.record + part.order_offset);
    rows = job.rows;
    first_place = job.first_place;
    first_row = job.slice * part.choices + first_place;
  }

  __device__ StripRun WarpRun() const {
    const auto start_of = [&](unsigned warp) -> int { return tiles * depth * warp / busy_warps; };
    const int start = start_of(Warp());
    return {.matrix = matrix,
            .tile = first_tile + start / depth,
            .strip = first_strip + start % depth,
            .first_strip = first_strip,
            .end_strip = first_strip + depth,
            .count = Warp() < busy_warps ? start_of(Warp() + 1) - start : 0};
  }

  // The first and the last, for the block's tile number `tile`.
  __device__ int2 WarpsOn(int tile) const {
    const auto owner_of = [&](unsigned strip) -> int {
      return ((strip + 1) * busy_warps - 1) / (tiles * depth);
    };
    return {owner_of(tile * depth), owner_of((tile + 1) * depth - 1)};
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
  int busy_warps;
};

}  // namespace spillway::cuda
