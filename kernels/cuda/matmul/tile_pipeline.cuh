#pragma once

// One block's part of a tensor-core product. Weights are the 16-row operand and tokens the
// 8-column one, so a small batch wastes little. Both stream through a ring in shared memory.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/matmul/tiling.h"
#include "kernels/cuda/tensor_core.cuh"

namespace spillway::cuda {

// Sizes that would cost a division in every thread are worked out on the host.
struct Pipeline {
  Pipeline(const TiledMatrix& weights, const Tiling& shape, int block_rows)
      : matrix(weights),
        tiling(shape),
        strips_per_tile(weights.strips_per_tile()),
        strip_bytes(weights.strip_bytes()),
        stage_bytes(StageBytes(weights, shape, block_rows)),
        input_row_bytes(InputRowBytes(weights, shape)),
        input_warps_log2(__builtin_ctz(shape.input_warps)),
        steps(CeilDiv(strips_per_tile, shape.input_warps)) {}

  TiledMatrix matrix;  // its addresses are not used
  Tiling tiling;
  int strips_per_tile;
  int strip_bytes;
  int stage_bytes;
  int input_row_bytes;
  int input_warps_log2;
  int steps;
};

// What one block multiplies.
struct Share {
  const std::byte* strips;
  const int32_t* gather;
  const uint16_t* input;  // rows of `inputs` values
  int rows;
  int column_block;
  int first_step;
  int end_step;
};

// `RowOf` maps a row of the share to a row of its input.
template <DType kType, int kBits, int kRowTiles, typename RowOf>
class TileMultiplier {
 public:
  __device__ TileMultiplier(const Pipeline& pipeline, const Share& share, RowOf row_of,
                            std::byte* ring)
      : pipeline_(pipeline),
        share_(share),
        row_of_(row_of),
        ring_(ring),
        output_warp_(Warp() >> pipeline.input_warps_log2),
        input_warp_(Warp() & (pipeline.tiling.input_warps - 1)),
        tile_(share.column_block * pipeline.tiling.output_warps + output_warp_),
        end_strip_(tile_ < pipeline.matrix.tiles()
                       ? min(pipeline.strips_per_tile, share.end_step * pipeline.tiling.input_warps)
                       : 0) {}

  // Needs nothing from earlier kernels but the weights.
  __device__ void PrefetchWeights() const {
    for (int i = 0; i < pipeline_.tiling.stages - 1; ++i) {
      FetchWeights(share_.first_step + i, ring_ + i * pipeline_.stage_bytes);
    }
  }

  // Leaves the warps' sums in the ring, for BlockSums.
  __device__ void Multiply() const {
    const int ahead = pipeline_.tiling.stages - 1;
    for (int i = 0; i < ahead; ++i) {
      FetchInputs(share_.first_step + i, ring_ + i * pipeline_.stage_bytes);
      CommitCopies();
    }
    // Rows past the end repeat the last one, so they need no room in a stage.
    uint32_t input_offsets[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) {
      input_offsets[i] = WarpCount() * pipeline_.strip_bytes +
                         min(8 * i + Lane() % 8, share_.rows - 1) * pipeline_.input_row_bytes +
                         input_warp_ * kStripInputs * 2 + Lane() / 8 * 16;
    }
    float sums[kRowTiles][2][4] = {};
    std::byte* const last_stage = ring_ + ahead * pipeline_.stage_bytes;
    std::byte* stage = ring_;
    std::byte* vacant = last_stage;
    for (int step = share_.first_step; step < share_.end_step; ++step) {
      AwaitOldestStage();
      FetchWeights(step + ahead, vacant);
      FetchInputs(step + ahead, vacant);
      CommitCopies();
      if (StripAt(step) < end_strip_) MultiplyStrip(stage, input_offsets, sums);
      vacant = stage;
      stage = stage == last_stage ? ring_ : stage + pipeline_.stage_bytes;
    }
    __syncthreads();
    StoreSums(sums);
    __syncthreads();
  }

 private:
  static constexpr int kStripInputs = 512 / kBits;

  __device__ int StripAt(int step) const {
    return step * pipeline_.tiling.input_warps + input_warp_;
  }

  __device__ void FetchWeights(int step, std::byte* stage) const {
    if (StripAt(step) >= end_strip_) return;
    const size_t strip = tile_ * pipeline_.strips_per_tile + StripAt(step);
    const std::byte* source = share_.strips + strip * pipeline_.strip_bytes + Lane() * 16;
    const uint32_t target = SharedAddress(stage) + Warp() * pipeline_.strip_bytes + Lane() * 16;
#pragma unroll
    for (int offset = 0; offset < kStripCodeBytes; offset += kWarpSize * 16) {
      CopyAsync(target + offset, source + offset);
    }
    if (kStripCodeBytes + Lane() * 16 < pipeline_.strip_bytes) {
      CopyAsync(target + kStripCodeBytes, source + kStripCodeBytes);
    }
  }

  __device__ __noinline__ static uint4 GatherEight(const uint16_t* row, const int32_t* order) {
    const auto pair = [&](int i) { return row[order[i]] | uint32_t{row[order[i + 1]]} << 16; };
    return {pair(0), pair(2), pair(4), pair(6)};
  }

  __device__ void FetchInputs(int step, std::byte* stage) const {
    if (step >= share_.end_step) return;
    constexpr int kStripPiecesLog2 = kBits == 4 ? 4 : kBits == 8 ? 3 : 2;
    const int pieces_log2 = kStripPiecesLog2 + pipeline_.input_warps_log2;
    const int piece = threadIdx.x & ((1 << pieces_log2) - 1);
    const int input = ((step << pieces_log2) + piece) * 8;
    const bool inside = input < pipeline_.matrix.inputs;
    const int row_step = blockDim.x >> pieces_log2;
    std::byte* targets = stage + WarpCount() * pipeline_.strip_bytes + piece * 16;
    const auto source = [&](int row) {
      return share_.input + static_cast<size_t>(row_of_(row)) * pipeline_.matrix.inputs;
    };
    if (share_.gather != nullptr && inside) {
#pragma unroll 1
      for (int row = threadIdx.x >> pieces_log2; row < share_.rows; row += row_step) {
        *reinterpret_cast<uint4*>(targets + row * pipeline_.input_row_bytes) =
            GatherEight(source(row), share_.gather + input);
      }
      return;
    }
#pragma unroll 1
    for (int row = threadIdx.x >> pieces_log2; row < share_.rows; row += row_step) {
      CopyAsyncOrZero(SharedAddress(targets) + row * pipeline_.input_row_bytes,
                      source(row) + (inside ? input : 0), inside);
    }
  }

  __device__ void AwaitOldestStage() const {
    static_assert(kMaxStages == 5);
    const int stages = pipeline_.tiling.stages;
    if (stages == 2) AwaitCopies<0>();
    if (stages == 3) AwaitCopies<1>();
    if (stages == 4) AwaitCopies<2>();
    if (stages == 5) AwaitCopies<3>();
    __syncthreads();
  }

  __device__ void MultiplyStrip(const std::byte* stage, const uint32_t (&input_offsets)[kRowTiles],
                                float (&sums)[kRowTiles][2][4]) const {
#pragma unroll
    for (int chunk = 0; chunk < kStripInputs / kChunkInputs; ++chunk) {
      const WeightChunk weights = DecodeChunk<kType, kBits>(
          stage + Warp() * pipeline_.strip_bytes, chunk, pipeline_.matrix.chunks_per_set_log2);
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) {
        uint32_t inputs[4];
        LoadBlocks(inputs, SharedAddress(stage) + input_offsets[i] + chunk * kChunkInputs * 2);
#pragma unroll
        for (int part = 0; part < 4; ++part) {
          MultiplyTiles<kType>(sums[i][part % 2], weights.fragments[part / 2][part % 2],
                               inputs[part / 2 * 2], inputs[part / 2 * 2 + 1]);
        }
      }
    }
  }

  __device__ void StoreSums(const float (&sums)[kRowTiles][2][4]) const {
    const int row_floats = SumRowFloats(pipeline_.tiling);
    float* lane_sums = reinterpret_cast<float*>(ring_) + input_warp_ * share_.rows * row_floats +
                       output_warp_ * kTileOutputs + Lane() / 4;
#pragma unroll
    for (int i = 0; i < kRowTiles * 8; ++i) {
      const int row = i / 8 * 8 + Lane() % 4 * 2 + i % 2;
      if (row < share_.rows)
        lane_sums[row * row_floats + i % 8 / 2 * 8] = sums[i / 8][i % 8 / 4][i % 4];
    }
  }

  const Pipeline& pipeline_;
  Share share_;
  RowOf row_of_;
  std::byte* ring_;
  int output_warp_;
  int input_warp_;
  int tile_;
  int end_strip_;
};

// A thread's view of the finished sums: four outputs of every `row_step`th row from `first_row`.
struct BlockSums {
  __device__ BlockSums(const Pipeline& pipeline, const Share& share, const std::byte* ring)
      : row_quads(SumRowFloats(pipeline.tiling) / 4),
        rows(share.rows),
        input_warps(pipeline.tiling.input_warps) {
    const int quads = pipeline.tiling.output_warps * kTileOutputs / 4;
    const int quad = threadIdx.x % quads;
    sums = reinterpret_cast<const float4*>(ring) + quad;
    output = (share.column_block * quads + quad) * 4;
    first_row = output < pipeline.matrix.outputs ? threadIdx.x / quads : rows;
    row_step = blockDim.x / quads;
  }

  __device__ float4 Row(int row) const {
    float4 total = {};
    for (int warp = 0; warp < input_warps; ++warp)
      AddScaled(total, sums[(warp * rows + row) * row_quads]);
    return total;
  }

  int row_quads;
  int rows;
  int input_warps;
  const float4* sums;
  int output;
  int first_row;
  int row_step;
};

// Calls `body.template operator()<row tiles>()` with the fewest tiles of 8 that hold the rows.
template <typename Body>
cudaError_t WithRowTiles(int rows, Body body) {
  if (rows <= 8) return body.template operator()<1>();
  if (rows <= 16) return body.template operator()<2>();
  if (rows <= 32) return body.template operator()<4>();
  return body.template operator()<8>();
}

}  // namespace spillway::cuda
