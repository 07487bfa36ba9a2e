// The kernels around a cuBLAS GEMM: one dequantizes a slab of the weights to 16 bits before it, and
// one applies the epilogue after it.

#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kDequantizeWarps = 4;
constexpr int kFinishThreads = 256;
constexpr int kFinishRows = 4;

// A warp dequantizes one strip, transposing it in shared memory so that whole rows are written
// together.
template <DType kType, int kBits>
__global__ void DequantizeKernel(TiledMatrix matrix, Slab slab, uint16_t* values) {
  constexpr int kRowWords = 256 / kBits;
  __shared__ __align__(16) uint32_t transposed[kDequantizeWarps][kTileOutputs][kRowWords + 4];
  LetNextKernelStart();
  AwaitEarlierKernels();
  const int strip = blockIdx.x * kDequantizeWarps + Warp();
  if (strip >= matrix.strips_per_tile()) return;
  const int tile = slab.first_output / kTileOutputs + blockIdx.y;
  const LaneCodes<kBits> codes(matrix.strips + matrix.offset(tile, strip), matrix.encoding.bits);
  const LaneScales scales(matrix.strips + matrix.scales_offset(tile, strip), matrix.encoding);
#pragma unroll
  for (int step = 0; step < kRowWords / 8; ++step) {
    const WeightStep weights = DecodeStep<kType, kBits, true>(
        codes, step, kBits < 16 ? scales.At(step) : uint4{}, scales.across_outputs);
#pragma unroll
    for (int pair = 0; pair < 8; ++pair) {
      transposed[Warp()][pair / 4 * 16 + pair % 2 * 8 + Lane() / 4]
                [step * 8 + pair / 2 % 2 * 4 + Lane() % 4] = weights.fragments[pair / 4][pair % 4];
    }
  }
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
  return WithFieldBits(matrix, [&]<int kBits>() {
    return matrix.dtype == DType::kF16 ? DequantizeKernel<DType::kF16, kBits>
                                       : DequantizeKernel<DType::kBF16, kBits>;
  });
}

}  // namespace

cudaError_t PreloadSlabKernels(const LaunchContext& context) {
  if (const cudaError_t error = Preload(context, FinishKernel)) return error;
  return ForEachEncoding(
      [&](const TiledMatrix& matrix) { return Preload(context, DequantizeKernelFor(matrix)); });
}

cudaError_t DequantizeSlab(const LaunchContext& context, const TiledMatrix& matrix,
                           const Slab& slab, void* values) {
  const Grid grid = {dim3(CeilDiv(matrix.strips_per_tile(), kDequantizeWarps),
                          CeilDiv(slab.outputs, kTileOutputs)),
                     kDequantizeWarps * kWarpSize};
  return Launch(context, DequantizeKernelFor(matrix), grid, matrix, slab,
                static_cast<uint16_t*>(values));
}

cudaError_t FinishSlab(const LaunchContext& context, const MatMulOp& op, const TiledMatrix& matrix,
                       const Slab& slab, const float* sums, int stride) {
  const Grid grid = {dim3(CeilDiv(slab.outputs, 4 * kFinishThreads), CeilDiv(op.rows, kFinishRows)),
                     kFinishThreads};
  return Launch(context, FinishKernel, grid, op, matrix, slab, sums, stride);
}

}  // namespace spillway::cuda
