#pragma once

// What every tier's product shares: finding a block's share, and finishing its sums.
//
// At each step a warp takes one strip of one tile. In shared memory, a stage has each warp's codes
// and scales, then the step's inputs. The warps' sums take its place at the end.

#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/matmul/tiled/tiled_product.h"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {

// The part of a product that falls to this block and warp.
struct Share {
  __device__ explicit Share(const Product& product)
      : output_warp(Warp() >> product.input_warps_log2),
        input_warp(Warp() & (product.tiling.input_warps - 1)) {
    const std::byte* strips = product.jobs.count == 0 ? FindRows(product) : FindJob(product);
    const TiledMatrix& matrix = product.matrix;
    const int tile = column_block * product.tiling.output_warps + output_warp;
    end_strip = tile < matrix.tiles()
                    ? min(product.strips_per_tile, end_step * product.tiling.input_warps)
                    : 0;
    const bool apart = matrix.encoding.output_group != 0;
    code_stride = product.code_bytes + (apart ? 0 : product.scale_bytes);
    scale_stride = apart ? product.scale_bytes : code_stride;
    codes =
        strips + static_cast<size_t>(tile) * product.strips_per_tile * code_stride + Lane() * 16;
    scales =
        apart ? strips + matrix.scales_offset(tile, 0) + Lane() * 16 : codes + product.code_bytes;
  }

  __device__ const std::byte* FindRows(const Product& product) {
    first_row = blockIdx.x * product.tiling.block_rows;
    rows = min(product.op.rows - first_row, product.tiling.block_rows);
    column_block = blockIdx.y;
    first_step = product.steps * blockIdx.z / gridDim.z;
    end_step = product.steps * (blockIdx.z + 1) / gridDim.z;
    gather = product.matrix.gather;
    return product.matrix.strips;
  }

  __device__ const std::byte* FindJob(const Product& product) {
    const JobList& jobs = product.jobs;
    const RecordPart& part = product.part;
    const ExpertJob job =
        jobs.routed != nullptr ? jobs.routed[blockIdx.z] : jobs.listed[blockIdx.z];
    const int skipped = blockIdx.y * product.tiling.block_rows;
    first_place = job.first_place + skipped;
    first_row = job.slice * part.choices + first_place;
    rows = min(job.rows - skipped, product.tiling.block_rows);
    column_block = blockIdx.x;
    end_step = product.steps;
    if (part.order_offset != 0)
      gather = reinterpret_cast<const int32_t*>(job.record + part.order_offset);
    return job.record + part.matrix_offset;
  }

  __device__ int StripAt(const Product& product, int step) const {
    return step * product.tiling.input_warps + input_warp;
  }

  int output_warp;
  int input_warp;
  int first_row;  // of the output
  int first_place = 0;
  int rows;
  int column_block;
  int first_step = 0;
  int end_step;
  int end_strip;
  const int32_t* gather = nullptr;
  // This lane's first 16 bytes in the tile's first strip, and the way to the next strip.
  const std::byte* codes;
  const std::byte* scales;
  int code_stride;
  int scale_stride;
};

// A thread's part in staging a step's inputs: eight values of every `row_step`th row.
template <int kBits>
struct InputPiece {
  __device__ InputPiece(const Product& product, int step) {
    const int pieces_log2 = (kBits == 4 ? 4 : kBits == 8 ? 3 : 2) + product.input_warps_log2;
    index = threadIdx.x & ((1 << pieces_log2) - 1);
    input = ((step << pieces_log2) + index) * 8;
    inside = input < product.matrix.inputs;
    first_row = threadIdx.x >> pieces_log2;
    row_step = blockDim.x >> pieces_log2;
  }

  int index;
  int input;
  bool inside;
  int first_row;
  int row_step;
};

__device__ inline int WarpStageBytes(const Product& product) {
  return product.code_bytes + product.scale_bytes;
}

// Where a lane stores the sum for its first output of the block's first row.
__device__ inline float* LaneSums(const Product& product, const Share& share, std::byte* memory) {
  return reinterpret_cast<float*>(memory) +
         share.input_warp * share.rows * SumRowFloats(product.tiling) +
         share.output_warp * kTileOutputs + Lane() / 4;
}

// Stores tensor-core sums of [tile of 8 rows][half of the outputs], each times `factor_of(row)`.
template <int kRowTiles, typename FactorOf>
__device__ void StoreTileSums(const Product& product, const Share& share,
                              const float (&sums)[kRowTiles][2][4], std::byte* memory,
                              FactorOf factor_of) {
  float* lane_sums = LaneSums(product, share, memory);
#pragma unroll
  for (int i = 0; i < kRowTiles * 8; ++i) {
    const int row = i / 8 * 8 + Lane() % 4 * 2 + i % 2;
    if (row < share.rows)
      lane_sums[row * SumRowFloats(product.tiling) + i % 8 / 2 * 8] =
          sums[i / 8][i % 8 / 4][i % 4] * factor_of(row);
  }
}

// Adds up the warps' sums and writes the outputs. With splits, each leaves its sums in the
// workspace, and the last to finish adds those up.
__device__ inline void FinishProduct(const Product& product, const Share& share,
                                     const std::byte* memory) {
  const Tiling& tiling = product.tiling;
  const int quads = tiling.output_warps * kTileOutputs / 4;
  const int output = (share.column_block * quads + threadIdx.x % quads) * 4;
  const int first = output < product.matrix.outputs ? threadIdx.x / quads : share.rows;
  const int row_step = blockDim.x / quads;
  const auto block_sums = [&](int row) {
    float4 total = {};
    for (int warp = 0; warp < tiling.input_warps; ++warp) {
      AddScaled(total, reinterpret_cast<const float4*>(
                           memory)[(warp * share.rows + row) * (quads + 1) + threadIdx.x % quads]);
    }
    return total;
  };
  if (tiling.splits == 1) {
    for (int row = first; row < share.rows; row += row_step)
      FinishTileRows(product.op, product.matrix, share.first_row + row, output, block_sums(row));
    return;
  }
  const int row_quads = product.matrix.tiles() * kTileOutputs / 4;
  const size_t split_quads = static_cast<size_t>(product.op.rows) * row_quads;
  float4* split_sums = static_cast<float4*>(product.op.workspace) +
                       static_cast<size_t>(share.first_row) * row_quads + output / 4;
  for (int row = first; row < share.rows; row += row_step)
    __stcg(split_sums + row * row_quads + blockIdx.z * split_quads, block_sums(row));
  if (!IsLastToArrive(product.counters + blockIdx.y * gridDim.x + blockIdx.x, tiling.splits))
    return;
  // Several rows at a time, since each load waits for a round trip to the L2 cache.
  constexpr int kBatch = 4;
  for (int row = first; row < share.rows; row += kBatch * row_step) {
    float4 sums[kBatch] = {};
#pragma unroll 4
    for (int split = 0; split < tiling.splits; ++split) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int nearest = row + i * row_step < share.rows ? row + i * row_step : row;
        AddScaled(sums[i], __ldcg(split_sums + nearest * row_quads + split * split_quads));
      }
    }
#pragma unroll 1
    for (int own = row; own < min(share.rows, row + kBatch * row_step); own += row_step) {
      FinishTileRows(product.op, product.matrix, share.first_row + own, output, sums[0]);
#pragma unroll
      for (int i = 1; i < kBatch; ++i) sums[i - 1] = sums[i];
    }
  }
}

// A Multiplier has PrefetchWeights(), which needs nothing from earlier kernels, and
// Multiply(input rows), which leaves the warps' sums in shared memory.
template <typename Multiplier>
__global__ void __launch_bounds__(Multiplier::kMostThreads, Multiplier::kBlocksPerMultiprocessor)
    TiledProductKernel(SPILLWAY_IN_PLACE Product product) {
  extern __shared__ __align__(128) std::byte memory[];
  __shared__ const uint16_t* input_rows[kMaxBlockRows];
  // Gate and up hold the next kernel back until routing is over, so down may read its job at once.
  const int32_t* place_rows = product.part.place_rows;
  if (place_rows != nullptr) AwaitEarlierKernels();
  LetNextKernelStart();
  const Share share(product);
  if (share.rows <= 0) {
    AwaitEarlierKernels();
    return;
  }
  Multiplier multiplier(product, share, memory);
  multiplier.PrefetchWeights();
  if (const int row = threadIdx.x; row < share.rows) {
    const int source =
        place_rows != nullptr ? place_rows[share.first_place + row] : share.first_row + row;
    input_rows[row] =
        static_cast<const uint16_t*>(product.op.input.data) + IndexOf(product.op.input, source, 0);
  }
  __syncthreads();
  AwaitEarlierKernels();
  multiplier.Multiply(input_rows);
  __syncthreads();
  FinishProduct(product, share, memory);
}

}  // namespace spillway::cuda
