#pragma once

// The kernel of the tiled matmul, which all tiers share. It finds a block's work and finishes its
// sums; a tier supplies the main loop, as a Multiplier.
//
// At each step a warp takes one strip of one tile. In shared memory, a stage has each warp's codes
// and scales, then the step's inputs. The warps' sums take its place at the end.

#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/matmul/tiled/tiled_matmul.h"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {

// This block's and this warp's part of a matmul.
struct BlockWork {
  __device__ explicit BlockWork(const TiledMatMul& matmul)
      : output_warp(Warp() >> matmul.input_warps_log2),
        input_warp(Warp() & (matmul.tiling.input_warps - 1)) {
    const std::byte* strips = matmul.jobs.count == 0 ? FindRows(matmul) : FindJob(matmul);
    const TiledMatrix& matrix = matmul.matrix;
    const int tile = column_block * matmul.tiling.output_warps + output_warp;
    end_strip = tile < matrix.tiles()
                    ? min(matmul.strips_per_tile, end_step * matmul.tiling.input_warps)
                    : 0;
    const bool apart = matrix.encoding.output_group != 0;
    code_stride = matmul.code_bytes + (apart ? 0 : matmul.scale_bytes);
    scale_stride = apart ? matmul.scale_bytes : code_stride;
    codes = strips + tile * matmul.tile_bytes + Lane() * 16;
    scales =
        apart ? strips + matrix.scales_offset(tile, 0) + Lane() * 16 : codes + matmul.code_bytes;
  }

  __device__ const std::byte* FindRows(const TiledMatMul& matmul) {
    first_row = blockIdx.x * matmul.tiling.block_rows;
    rows = min(matmul.op.rows - first_row, matmul.tiling.block_rows);
    column_block = blockIdx.y;
    first_step = matmul.steps * blockIdx.z / gridDim.z;
    end_step = matmul.steps * (blockIdx.z + 1) / gridDim.z;
    gather = matmul.matrix.gather;
    return matmul.matrix.strips;
  }

  __device__ const std::byte* FindJob(const TiledMatMul& matmul) {
    const JobList& jobs = matmul.jobs;
    const ExpertOperand& expert = matmul.expert;
    const ExpertJob job =
        jobs.routed != nullptr ? jobs.routed[blockIdx.z] : jobs.listed[blockIdx.z];
    const int skipped = blockIdx.y * matmul.tiling.block_rows;
    first_place = job.first_place + skipped;
    first_row = job.slice * expert.choices + first_place;
    rows = min(job.rows - skipped, matmul.tiling.block_rows);
    column_block = blockIdx.x;
    end_step = matmul.steps;
    if (expert.order_offset != 0)
      gather = reinterpret_cast<const int32_t*>(job.record + expert.order_offset);
    return job.record + expert.matrix_offset;
  }

  __device__ int StripAt(const TiledMatMul& matmul, int step) const {
    return step * matmul.tiling.input_warps + input_warp;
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
  // This lane's first 16 bytes in the tile's first strip, and the strides to the next strip.
  const std::byte* codes;
  const std::byte* scales;
  int code_stride;
  int scale_stride;
};

// A thread's part in staging a step's inputs: eight values of every `row_step`th row.
template <int kBits>
struct InputPiece {
  __device__ InputPiece(const TiledMatMul& matmul, int step) {
    const int pieces_log2 = (kBits == 4 ? 4 : kBits == 8 ? 3 : 2) + matmul.input_warps_log2;
    index = threadIdx.x & ((1 << pieces_log2) - 1);
    input = ((step << pieces_log2) + index) * 8;
    inside = input < matmul.matrix.inputs;
    first_row = threadIdx.x >> pieces_log2;
    row_step = blockDim.x >> pieces_log2;
  }

  int index;
  int input;
  bool inside;
  int first_row;
  int row_step;
};

__device__ inline int WarpStageBytes(const TiledMatMul& matmul) {
  return matmul.code_bytes + matmul.scale_bytes;
}

// Where a lane stores the sum for its first output of the block's first row.
__device__ inline float* LaneSums(const TiledMatMul& matmul, const BlockWork& work,
                                  std::byte* memory) {
  return reinterpret_cast<float*>(memory) +
         work.input_warp * work.rows * SumRowFloats(matmul.tiling) +
         work.output_warp * kTileOutputs + Lane() / 4;
}

// Stores tensor-core sums of [tile of 8 rows][half of the outputs], each times `factor_of(row)`.
template <int kRowTiles, typename FactorOf>
__device__ void StoreTileSums(const TiledMatMul& matmul, const BlockWork& work,
                              const float (&sums)[kRowTiles][2][4], std::byte* memory,
                              FactorOf factor_of) {
  float* lane_sums = LaneSums(matmul, work, memory);
#pragma unroll
  for (int i = 0; i < kRowTiles * 8; ++i) {
    const int row = i / 8 * 8 + Lane() % 4 * 2 + i % 2;
    if (row < work.rows)
      lane_sums[row * SumRowFloats(matmul.tiling) + i % 8 / 2 * 8] =
          sums[i / 8][i % 8 / 4][i % 4] * factor_of(row);
  }
}

// Adds up the warps' sums and writes the outputs. With split-K, each block leaves its sums in the
// workspace, and the last to finish adds those up.
__device__ inline void FinishMatMul(const TiledMatMul& matmul, const BlockWork& work,
                                    const std::byte* memory) {
  const Tiling& tiling = matmul.tiling;
  const int quads = tiling.output_warps * kTileOutputs / 4;
  const int output = (work.column_block * quads + threadIdx.x % quads) * 4;
  const int first = output < matmul.matrix.outputs ? threadIdx.x / quads : work.rows;
  const int row_step = blockDim.x / quads;
  const auto block_sums = [&](int row) {
    float4 total = {};
    for (int warp = 0; warp < tiling.input_warps; ++warp) {
      AddScaled(total, reinterpret_cast<const float4*>(
                           memory)[(warp * work.rows + row) * (quads + 1) + threadIdx.x % quads]);
    }
    return total;
  };
  if (tiling.splits == 1) {
    for (int row = first; row < work.rows; row += row_step)
      FinishTileRows(matmul.op, matmul.matrix, work.first_row + row, output, block_sums(row));
    return;
  }
  const int row_quads = matmul.matrix.tiles() * kTileOutputs / 4;
  const size_t split_quads = static_cast<size_t>(matmul.op.rows) * row_quads;
  float4* split_sums = static_cast<float4*>(matmul.op.workspace) +
                       static_cast<size_t>(work.first_row) * row_quads + output / 4;
  for (int row = first; row < work.rows; row += row_step)
    __stcg(split_sums + row * row_quads + blockIdx.z * split_quads, block_sums(row));
  if (!IsLastToArrive(matmul.counters + blockIdx.y * gridDim.x + blockIdx.x, tiling.splits)) return;
  // Several rows at a time, since each load waits for a round trip to the L2 cache.
  constexpr int kBatch = 4;
  for (int row = first; row < work.rows; row += kBatch * row_step) {
    float4 sums[kBatch] = {};
#pragma unroll 4
    for (int split = 0; split < tiling.splits; ++split) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int nearest = row + i * row_step < work.rows ? row + i * row_step : row;
        AddScaled(sums[i], __ldcg(split_sums + nearest * row_quads + split * split_quads));
      }
    }
#pragma unroll 1
    for (int own = row; own < min(work.rows, row + kBatch * row_step); own += row_step) {
      FinishTileRows(matmul.op, matmul.matrix, work.first_row + own, output, sums[0]);
#pragma unroll
      for (int i = 1; i < kBatch; ++i) sums[i - 1] = sums[i];
    }
  }
}

// A Multiplier has PrefetchWeights(), which needs nothing from earlier kernels, and
// Multiply(input rows), which leaves the warps' sums in shared memory.
template <typename Multiplier>
__global__ void __launch_bounds__(Multiplier::kMaxThreads, Multiplier::kBlocksPerMultiprocessor)
    TiledMatMulKernel(SPILLWAY_GRID_CONSTANT TiledMatMul matmul) {
  extern __shared__ __align__(128) std::byte memory[];
  __shared__ const uint16_t* input_rows[kMaxBlockRows];
  // An expert's gate and up matmul lets the next kernel start only once routing is done, so that
  // the down matmul may read its job without waiting.
  const int32_t* place_rows = matmul.expert.place_rows;
  if (place_rows != nullptr) AwaitEarlierKernels();
  LetNextKernelStart();
  const BlockWork work(matmul);
  if (work.rows <= 0) {
    AwaitEarlierKernels();
    return;
  }
  Multiplier multiplier(matmul, work, memory);
  multiplier.PrefetchWeights();
  if (const int row = threadIdx.x; row < work.rows) {
    const int source =
        place_rows != nullptr ? place_rows[work.first_place + row] : work.first_row + row;
    input_rows[row] =
        static_cast<const uint16_t*>(matmul.op.input.data) + IndexOf(matmul.op.input, source, 0);
  }
  __syncthreads();
  AwaitEarlierKernels();
  multiplier.Multiply(input_rows);
  __syncthreads();
  FinishMatMul(matmul, work, memory);
}

}  // namespace spillway::cuda
