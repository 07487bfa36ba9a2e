// What surrounds a cuBLAS product: weights expanded to 16 bits before it, and the epilogue after.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/matmul/kernels.h"

namespace spillway::cuda {
namespace {

constexpr int kExpandWarps = 4;
constexpr int kFinishThreads = 256;
constexpr int kFinishRows = 4;

// A warp expands one strip, turning it in shared memory so that whole rows are written together.
template <DType kType, int kBits>
__global__ void ExpandKernel(TiledMatrix matrix, Slab slab, uint16_t* values) {
  constexpr int kRowWords = 256 / kBits;
  __shared__ __align__(16) uint32_t turned[kExpandWarps][kTileOutputs][kRowWords + 4];
  LetNextKernelStart();
  AwaitEarlierKernels();
  const int strip = blockIdx.x * kExpandWarps + Warp();
  if (strip >= matrix.strips_per_tile()) return;
  const std::byte* source =
      matrix.strips + matrix.offset(slab.first_output / kTileOutputs + blockIdx.y, strip);
#pragma unroll
  for (int chunk = 0; chunk < kRowWords / 16; ++chunk) {
    const WeightChunk weights =
        DecodeChunk<kType, kBits>(source, chunk, matrix.chunks_per_set_log2);
#pragma unroll
    for (int pair = 0; pair < 16; ++pair) {
      turned[Warp()][pair / 4 % 2 * 16 + pair % 2 * 8 + Lane() / 4]
            [chunk * 16 + pair / 8 * 8 + pair / 2 % 2 * 4 + Lane() % 4] =
                weights.fragments[pair / 8][pair / 4 % 2][pair % 4];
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
          *reinterpret_cast<const uint4*>(&turned[Warp()][row][piece * 4]);
    }
  }
}

__global__ void FinishKernel(MatMulOp op, Slab slab, const float* sums, int stride) {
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
    FinishOutputs(op, slab.first_output + slab.outputs, first_row + i, slab.first_output + column,
                  loaded[i]);
  }
}

}  // namespace

cudaError_t PreloadSlabKernels(const LaunchContext& context) {
  if (const cudaError_t error = Preload(context, FinishKernel)) return error;
  return ForEachEncoding(
      [&]<DType kType, int kBits>() { return Preload(context, ExpandKernel<kType, kBits>); });
}

cudaError_t ExpandSlab(const LaunchContext& context, const TiledMatrix& matrix, const Slab& slab,
                       void* values) {
  const Grid grid = {
      dim3(CeilDiv(matrix.strips_per_tile(), kExpandWarps), CeilDiv(slab.outputs, kTileOutputs)),
      kExpandWarps * kWarpSize};
  return WithEncoding(matrix.dtype, matrix.bits, [&]<DType kType, int kBits>() {
    return Launch(context, ExpandKernel<kType, kBits>, grid, matrix, slab,
                  static_cast<uint16_t*>(values));
  });
}

cudaError_t FinishSlab(const LaunchContext& context, const MatMulOp& op, const Slab& slab,
                       const float* sums, int stride) {
  const Grid grid = {dim3(CeilDiv(slab.outputs, 4 * kFinishThreads), CeilDiv(op.rows, kFinishRows)),
                     kFinishThreads};
  return Launch(context, FinishKernel, grid, op, slab, sums, stride);
}

}  // namespace spillway::cuda
