// The kernels around a cuBLAS GEMM: one dequantizes a slab of the weights to 16 bits before it, and
// one applies the epilogue after it.

#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/strips.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kDequantizeWarps = 4;
constexpr int kFinishThreads = 256;
constexpr int kFinishRows = 4;

// Calls `store(step, weights)` for each step of a strip.
template <typename Format, typename Store>
__device__ void DecodeStrip(const Operands& operands, int tile, int strip, Store store) {
  constexpr int kSteps = 32 / Format::kBits;
  const TiledMatrix& matrix = operands.matrix;
  const std::byte* start = matrix.strips + matrix.offset(tile, strip);
  if constexpr (Format::kIsBlock) {
    auto reader = ReaderOf<Format>(operands, start);
#pragma unroll 1
    for (int step = 0; step < kSteps; step += 2) {
      const WeightChunk weights = reader.DecodeChunk(step);
      store(step, weights.steps[0]);
      store(step + 1, weights.steps[1]);
    }
  } else {
    const LaneCodes<Format::kBits> codes(start, matrix.encoding.bits);
    const LaneScales scales(matrix.strips + matrix.scales_offset(tile, strip), matrix.encoding);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      store(step, DecodeStep<Format::kType, Format::kBits, true>(
                      codes, step, Format::kBits < 16 ? scales.At(step) : uint4{},
                      scales.across_outputs));
    }
  }
}

// A warp dequantizes one strip, transposing it in shared memory so that whole rows are written
// together.
template <typename Format>
__global__ void DequantizeKernel(SPILLWAY_GRID_CONSTANT Operands operands, Slab slab,
                                 uint16_t* values) {
  constexpr int kRowWords = 256 / Format::kBits;
  __shared__ __align__(16) uint32_t transposed[kDequantizeWarps][kTileOutputs][kRowWords + 4];
  const TiledMatrix& matrix = operands.matrix;
  LetNextKernelStart();
  Format::Prepare(operands);
  __syncthreads();
  AwaitEarlierKernels();
  const int strip = blockIdx.x * kDequantizeWarps + Warp();
  if (strip >= operands.strips_per_tile) return;
  const int tile = slab.first_output / kTileOutputs + blockIdx.y;
  DecodeStrip<Format>(operands, tile, strip, [&](int step, const WeightStep& weights) {
#pragma unroll
    for (int pair = 0; pair < 8; ++pair) {
      uint32_t word = weights.fragments[pair / 4][pair % 4];
      if constexpr (GainOf<Format>() != 1) {
        constexpr float kFactor = 1 / GainOf<Format>();
        word = MultiplyAddPairs<Format::kType>(word, PackPair(Format::kType, kFactor, kFactor), 0);
      }
      const int column = Format::kHasRuns
                             ? step / 2 * 16 + Lane() % 4 * 4 + step % 2 * 2 + pair / 2 % 2
                             : step * 8 + pair / 2 % 2 * 4 + Lane() % 4;
      transposed[Warp()][pair / 4 * 16 + pair % 2 * 8 + Lane() / 4][column] = word;
    }
  });
  __syncwarp();
  constexpr int kRowPieces = kRowWords / 4;
  const int piece = Lane() % kRowPieces;
  const int input = strip * kRowWords * 2 + piece * 8;
#pragma unroll
  for (int row = Lane() / kRowPieces; row < kTileOutputs; row += kWarpSize / kRowPieces) {
    const int output = blockIdx.y * kTileOutputs + row;
    if (output < slab.outputs && input < matrix.inputs) {
      *reinterpret_cast<uint4*>(values + static_cast<size_t>(output) * matrix.inputs + input) =
          *reinterpret_cast<const uint4*>(&transposed[Warp()][row][piece * 4]);
    }
  }
}

__global__ void FinishKernel(MatMulOp op, TiledMatrix matrix, Slab slab, const float* sums,
                             int stride) {
  LetNextKernelStart();
  AwaitEarlierKernels();
  const int column = (blockIdx.x * kFinishThreads + threadIdx.x) * 4;
  if (column >= slab.outputs) return;
  const int first_row = blockIdx.y * kFinishRows;
  float4 loaded[kFinishRows];
#pragma unroll
  for (int i = 0; i < kFinishRows; ++i) {
    const size_t row = min(first_row + i, op.rows - 1);
    loaded[i] = *reinterpret_cast<const float4*>(sums + row * stride + column);
  }
#pragma unroll
  for (int i = 0; i < kFinishRows; ++i) {
    if (first_row + i >= op.rows) break;
    FinishTileRows(op, matrix, first_row + i, slab.first_output + column, loaded[i]);
  }
}

auto DequantizeKernelFor(const TiledMatrix& matrix) {
  const auto kernel = [&]<typename Format>() { return DequantizeKernel<Format>; };
  return matrix.dtype == DType::kF16 ? WithGeneralFormat<DType::kF16>(matrix.encoding, kernel)
                                     : WithGeneralFormat<DType::kBF16>(matrix.encoding, kernel);
}

}  // namespace

cudaError_t PreloadSlabKernels(const LaunchContext& context, const TiledMatrix& matrix) {
  return Preload(context, FinishKernel, DequantizeKernelFor(matrix));
}

cudaError_t DequantizeSlab(const LaunchContext& context, const TiledMatrix& matrix,
                           const Slab& slab, void* values) {
  const Grid grid = {dim3(CeilDiv(matrix.strips_per_tile(), kDequantizeWarps),
                          CeilDiv(slab.outputs, kTileOutputs)),
                     kDequantizeWarps * kWarpSize};
  return Launch(context, DequantizeKernelFor(matrix), grid, Operands(context, {}, matrix), slab,
                static_cast<uint16_t*>(values));
}

cudaError_t FinishSlab(const LaunchContext& context, const MatMulOp& op, const TiledMatrix& matrix,
                       const Slab& slab, const float* sums, int stride) {
  const Grid grid = {dim3(CeilDiv(slab.outputs, 4 * kFinishThreads), CeilDiv(op.rows, kFinishRows)),
                     kFinishThreads};
  return Launch(context, FinishKernel, grid, op, matrix, slab, sums, stride);
}

}  // namespace spillway::cuda
