// The tensor-core product. Weights are the 16-row operand and tokens the 8-column one, so a small
// batch wastes little. Weights and inputs stream through a ring of stages in shared memory.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/tensor_core.cuh"

namespace spillway::cuda {
namespace {

// Sizes that would cost a division in every thread are worked out on the host.
struct Product {
  MatMulOp op;
  TiledMatrix matrix;
  Tiling tiling;
  uint32_t* counters;
  int strips_per_tile;
  int strip_bytes;
  int stage_bytes;
  int input_row_bytes;
  int input_warps_log2;
  int steps;
};

// The part of the product that falls to this block and warp.
struct Share {
  __device__ explicit Share(const Product& product)
      : first_row(blockIdx.x * kMaxBlockRows),
        rows(min(product.op.rows - first_row, kMaxBlockRows)),
        output_warp(Warp() >> product.input_warps_log2),
        input_warp(Warp() & (product.tiling.input_warps - 1)),
        tile(blockIdx.y * product.tiling.output_warps + output_warp),
        first_step(product.steps * blockIdx.z / gridDim.z),
        end_step(product.steps * (blockIdx.z + 1) / gridDim.z),
        end_strip(tile < product.matrix.tiles()
                      ? min(product.strips_per_tile, end_step * product.tiling.input_warps)
                      : 0) {}

  int first_row;
  int rows;
  int output_warp;
  int input_warp;
  int tile;
  int first_step;
  int end_step;
  int end_strip;
};

__device__ inline void FetchWeights(const Product& product, const Share& share, int step,
                                    std::byte* stage) {
  const int strip = step * product.tiling.input_warps + share.input_warp;
  if (strip >= share.end_strip) return;
  const std::byte* source =
      product.matrix.strips + Lane() * 16 +
      static_cast<size_t>(share.tile * product.strips_per_tile + strip) * product.strip_bytes;
  const uint32_t target = SharedAddress(stage) + Warp() * product.strip_bytes + Lane() * 16;
#pragma unroll
  for (int offset = 0; offset < kStripCodeBytes; offset += kWarpSize * 16) {
    CopyAsync(target + offset, source + offset);
  }
  if (kStripCodeBytes + Lane() * 16 < product.strip_bytes) {
    CopyAsync(target + kStripCodeBytes, source + kStripCodeBytes);
  }
}

__device__ __noinline__ uint4 GatherEight(const uint16_t* row, const int32_t* order) {
  const auto pair = [&](int i) { return row[order[i]] | uint32_t{row[order[i + 1]]} << 16; };
  return {pair(0), pair(2), pair(4), pair(6)};
}

template <int kBits>
__device__ void FetchInputs(const Product& product, const Share& share, int step,
                            std::byte* stage) {
  if (step >= share.end_step) return;
  constexpr int kStripPiecesLog2 = kBits == 4 ? 4 : kBits == 8 ? 3 : 2;
  const int pieces_log2 = kStripPiecesLog2 + product.input_warps_log2;
  const int piece = threadIdx.x & ((1 << pieces_log2) - 1);
  const int first_row = threadIdx.x >> pieces_log2;
  const int row_step = blockDim.x >> pieces_log2;
  const int input = ((step << pieces_log2) + piece) * 8;
  const bool inside = input < product.matrix.inputs;
  const uint16_t* source = static_cast<const uint16_t*>(product.op.input.data) +
                           IndexOf(product.op.input, share.first_row + first_row, 0);
  std::byte* target =
      stage + WarpCount() * product.strip_bytes + first_row * product.input_row_bytes + piece * 16;
  const bool gathers = product.matrix.gather != nullptr && inside;
#pragma unroll 1
  for (int row = first_row; row < share.rows; row += row_step) {
    if (gathers) {
      *reinterpret_cast<uint4*>(target) = GatherEight(source, product.matrix.gather + input);
    } else {
      CopyAsyncOrZero(SharedAddress(target), source + (inside ? input : 0), inside);
    }
    source += row_step * product.op.input.stride;
    target += row_step * product.input_row_bytes;
  }
}

__device__ inline void AwaitOldestStage(int stages) {
  static_assert(kMaxStages == 5);
  if (stages == 2) AwaitCopies<0>();
  if (stages == 3) AwaitCopies<1>();
  if (stages == 4) AwaitCopies<2>();
  if (stages == 5) AwaitCopies<3>();
  __syncthreads();
}

// Adds up the warps' sums, then the splits', and writes the block's outputs.
__device__ void FinishBlock(const Product& product, const Share& share, const float* warp_sums) {
  const int row_floats = SumRowFloats(product.tiling);
  const int quads = product.tiling.output_warps * kTileOutputs / 4;
  const int padded_outputs = product.matrix.tiles() * kTileOutputs;
  const int quad = threadIdx.x % quads;
  const int row_step = blockDim.x / quads;
  const int output = (blockIdx.y * quads + quad) * 4;
  const int first_row = output < padded_outputs ? threadIdx.x / quads : share.rows;
  const size_t split_quads = static_cast<size_t>(product.op.rows) * padded_outputs / 4;
  const auto split_sums = [&](int row) {
    return static_cast<float4*>(product.op.workspace) +
           (static_cast<size_t>(share.first_row + row) * padded_outputs + output) / 4;
  };
  for (int row = first_row; row < share.rows; row += row_step) {
    float4 sums = {};
    for (int warp = 0; warp < product.tiling.input_warps; ++warp) {
      AddScaled(sums, reinterpret_cast<const float4*>(warp_sums + (warp * share.rows + row) *
                                                                      row_floats)[quad]);
    }
    if (gridDim.z == 1) {
      FinishOutputs(product.op, product.matrix.outputs, share.first_row + row, output, sums);
    } else {
      __stcg(split_sums(row) + blockIdx.z * split_quads, sums);
    }
  }
  if (gridDim.z == 1) return;
  if (!IsLastToArrive(product.counters + blockIdx.y * gridDim.x + blockIdx.x, gridDim.z)) return;
  // Several rows at a time, since each load waits for a round trip to the L2 cache.
  constexpr int kBatch = 4;
  for (int row = first_row; row < share.rows; row += kBatch * row_step) {
    float4 sums[kBatch] = {};
#pragma unroll 4
    for (unsigned split = 0; split < gridDim.z; ++split) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int nearest = row + i * row_step < share.rows ? row + i * row_step : row;
        AddScaled(sums[i], __ldcg(split_sums(nearest) + split * split_quads));
      }
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (row + i * row_step >= share.rows) break;
      FinishOutputs(product.op, product.matrix.outputs, share.first_row + row + i * row_step,
                    output, sums[i]);
    }
  }
}

template <DType kType, int kBits, int kRowTiles>
__global__ void __launch_bounds__(kMaxTiledWarps* kWarpSize, kRowTiles < 8 ? 2 : 1)
    TiledMatMulKernel(const __grid_constant__ Product product) {
  extern __shared__ __align__(128) std::byte ring[];
  LetNextKernelStart();
  const Share share(product);
  const int ahead = product.tiling.stages - 1;
  for (int i = 0; i < ahead; ++i) {
    FetchWeights(product, share, share.first_step + i, ring + i * product.stage_bytes);
  }
  AwaitEarlierKernels();
  for (int i = 0; i < ahead; ++i) {
    FetchInputs<kBits>(product, share, share.first_step + i, ring + i * product.stage_bytes);
    CommitCopies();
  }

  constexpr int kStripInputs = 512 / kBits;
  // Rows past the end repeat the last one, so they need no room in a stage.
  uint32_t input_offsets[kRowTiles];
#pragma unroll
  for (int i = 0; i < kRowTiles; ++i) {
    input_offsets[i] = WarpCount() * product.strip_bytes +
                       min(8 * i + Lane() % 8, share.rows - 1) * product.input_row_bytes +
                       share.input_warp * kStripInputs * 2 + Lane() / 8 * 16;
  }
  float sums[kRowTiles][2][4] = {};
  std::byte* const last_stage = ring + ahead * product.stage_bytes;
  std::byte* stage = ring;
  std::byte* vacant = last_stage;
  for (int step = share.first_step; step < share.end_step; ++step) {
    AwaitOldestStage(product.tiling.stages);
    FetchWeights(product, share, step + ahead, vacant);
    FetchInputs<kBits>(product, share, step + ahead, vacant);
    CommitCopies();
    if (step * product.tiling.input_warps + share.input_warp < share.end_strip) {
#pragma unroll
      for (int chunk = 0; chunk < kStripInputs / kChunkInputs; ++chunk) {
        const WeightChunk weights = DecodeChunk<kType, kBits>(
            stage + Warp() * product.strip_bytes, chunk, product.matrix.chunks_per_set_log2);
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
    vacant = stage;
    stage = stage == last_stage ? ring : stage + product.stage_bytes;
  }

  __syncthreads();
  auto* warp_sums = reinterpret_cast<float*>(ring);
  const int row_floats = SumRowFloats(product.tiling);
  float* lane_sums = warp_sums + share.input_warp * share.rows * row_floats +
                     share.output_warp * kTileOutputs + Lane() / 4;
#pragma unroll
  for (int i = 0; i < kRowTiles; ++i) {
#pragma unroll
    for (int value = 0; value < 8; ++value) {
      const int row = 8 * i + Lane() % 4 * 2 + value % 2;
      if (row < share.rows)
        lane_sums[row * row_floats + value / 2 * 8] = sums[i][value / 4][value % 4];
    }
  }
  __syncthreads();
  FinishBlock(product, share, warp_sums);
}

}  // namespace

cudaError_t PreloadTiledMatMul(const LaunchContext& context) {
  return ForEachEncoding([&]<DType kType, int kBits>() {
    return Preload(context, TiledMatMulKernel<kType, kBits, 1>, TiledMatMulKernel<kType, kBits, 2>,
                   TiledMatMulKernel<kType, kBits, 4>, TiledMatMulKernel<kType, kBits, 8>);
  });
}

cudaError_t RunTiledMatMul(const LaunchContext& context, const TiledMatrix& matrix,
                           const Tiling& tiling, const MatMulOp& op) {
  const Product product = {
      .op = op,
      .matrix = matrix,
      .tiling = tiling,
      .counters = context.counters,
      .strips_per_tile = matrix.strips_per_tile(),
      .strip_bytes = matrix.strip_bytes(),
      .stage_bytes = StageBytes(matrix, tiling, op.rows < kMaxBlockRows ? op.rows : kMaxBlockRows),
      .input_row_bytes = InputRowBytes(matrix, tiling),
      .input_warps_log2 = __builtin_ctz(tiling.input_warps),
      .steps = CeilDiv(matrix.strips_per_tile(), tiling.input_warps)};
  const Grid grid = {dim3(CeilDiv(op.rows, kMaxBlockRows),
                          CeilDiv(matrix.tiles(), tiling.output_warps), tiling.splits),
                     tiling.output_warps * tiling.input_warps * kWarpSize,
                     SharedBytes(matrix, tiling, op.rows)};
  return WithEncoding(matrix.dtype, matrix.bits, [&]<DType kType, int kBits>() {
    const auto kernel = op.rows <= 8    ? TiledMatMulKernel<kType, kBits, 1>
                        : op.rows <= 16 ? TiledMatMulKernel<kType, kBits, 2>
                        : op.rows <= 32 ? TiledMatMulKernel<kType, kBits, 4>
                                        : TiledMatMulKernel<kType, kBits, 8>;
    return Launch(context, kernel, grid, product);
  });
}

}  // namespace spillway::cuda
