#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/plain_weights.cuh"

namespace spillway::cuda {
namespace {

// Narrow codes are moved to the middle of their container, which keeps offsets small and precise.
__device__ uint32_t Field(const PlainMatrix& source, const TiledMatrix& target, int output,
                          int place) {
  const bool inside = output < source.outputs && place < source.inputs;
  if (target.bits == 16) {
    if (!inside) return 0;
    const size_t index = static_cast<size_t>(output) * source.inputs + place;
    return PackPair(target.dtype, LoadValue(source.values, source.dtype, index), 0);
  }
  const uint32_t middle = 1U << (target.bits - 1);
  if (!inside) return middle;
  return CodeOf(source, InputAt(source, place), output) + middle - (1U << (source.bits - 1));
}

__device__ uint32_t ScaleAndOffset(const PlainMatrix& source, DType dtype, int output, int place) {
  if (output >= source.outputs || place >= source.inputs) return 0;
  const size_t group = GroupOf(source, place, output);
  const float scale = source.scales[group];
  const auto middle = static_cast<float>(1 << (source.bits - 1));
  return PackPair(dtype, scale, (middle - source.zeros[group]) * scale);
}

// A block writes one strip, and a thread one word of its codes.
__global__ void PackTilesKernel(PlainMatrix source, TiledMatrix target, int first_tile) {
  std::byte* strip = target.strips + target.offset(first_tile + blockIdx.x, blockIdx.y);
  const int first_output = blockIdx.x * kTileOutputs;
  const int first_place = blockIdx.y * target.strip_inputs();
  const int pairs_per_word = 16 / target.bits;
  uint32_t word = 0;
  for (int i = 0; i < pairs_per_word; ++i) {
    const int pair = Warp() * pairs_per_word + i;
    const int output = first_output + pair / 4 % 2 * 16 + pair % 2 * 8 + Lane() / 4;
    const int place = first_place + pair / 8 * 16 + pair / 2 % 2 * 8 + Lane() % 4 * 2;
    word |= (Field(source, target, output, place) | Field(source, target, output, place + 1) << 16)
            << (i * target.bits);
  }
  *reinterpret_cast<uint32_t*>(strip + WordOffset(Lane(), Warp())) = word;

  if (Warp() < target.scale_sets()) {
    const int output = first_output + Lane() % 4 * 8 + Lane() / 4;
    const int place = first_place + (Warp() * kChunkInputs << target.chunks_per_set_log2);
    reinterpret_cast<uint32_t*>(strip + kStripCodeBytes)[threadIdx.x] =
        ScaleAndOffset(source, target.dtype, output, place);
  }
}

}  // namespace

cudaError_t PackTiles(cudaStream_t stream, const PlainMatrix& source, const TiledMatrix& target,
                      int first_tile) {
  const dim3 blocks(CeilDiv(source.outputs, kTileOutputs), target.strips_per_tile());
  cudaGetLastError();  // an earlier failed allocation is not this launch's error
  PackTilesKernel<<<blocks, kStripCodeBytes / 4, 0, stream>>>(source, target, first_tile);
  return cudaGetLastError();
}

}  // namespace spillway::cuda
