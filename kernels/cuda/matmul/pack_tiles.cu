#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/plain_weights.cuh"

namespace spillway::cuda {
namespace {

// Codes of 5 to 7 bits go in the middle of a byte, which keeps offsets small and precise.
__device__ uint32_t Field(const PlainMatrix& source, const TiledMatrix& target, int row,
                          int place) {
  const int output = target.OutputOf(row);
  const bool inside = output < source.outputs && place < source.inputs;
  if (target.encoding.bits == 16) {
    if (!inside) return 0;
    const size_t index = static_cast<size_t>(output) * source.inputs + place;
    return PackPair(target.dtype, LoadValue(source.values, source.dtype, index), 0);
  }
  const uint32_t middle = 1U << (target.encoding.bits - 1);
  if (!inside) return middle;
  return CodeOf(source, InputAt(source, place), output) + middle - (1U << (source.bits - 1));
}

__device__ uint32_t ScaleAndOffset(const PlainMatrix& source, const TiledMatrix& target, int row,
                                   int place) {
  const int output = target.OutputOf(row);
  if (output >= source.outputs || place >= source.inputs) return 0;
  const size_t group = GroupOf(source, place, output);
  const float scale = source.scales[group];
  const auto middle = static_cast<float>(1 << (source.bits - 1));
  return PackPair(target.dtype, scale, (middle - source.zeros[group]) * scale);
}

// This lane's word of the scale set for the inputs from `place`.
__device__ uint32_t SetWord(const PlainMatrix& source, const TiledMatrix& target, int first_row,
                            int place) {
  if (target.encoding.output_group == 0)
    return ScaleAndOffset(source, target, first_row + Lane() % 4 * 8 + Lane() / 4, place);
  const int row = first_row + Lane() / 16;
  const int input = place + Lane() / 4 % 4 * 2 + Lane() % 2 * 8;
  return __byte_perm(ScaleAndOffset(source, target, row, input),
                     ScaleAndOffset(source, target, row, input + 1),
                     Lane() % 4 < 2 ? 0x5410 : 0x7632);
}

// Word `index` of a lane, where `words` holds its sixteen unfolded ones kWarpSize apart.
__device__ uint32_t Folded(const uint32_t* words, int index, int bits) {
  const auto piece = [&](int number) { return words[(4 * number + index % 4) * kWarpSize]; };
  if (bits == 1) return piece(0) | piece(1) << 1 | piece(2) << 2 | piece(3) << 3;
  if (bits == 2) return piece(index / 4 * 2) | piece(index / 4 * 2 + 1) << 2;
  if (bits == 3) return piece(index / 4) | (piece(3) >> index / 4 & 0x11111111) << 3;
  return piece(index / 4);
}

// A block writes one strip, and a thread one word of its codes.
__global__ void PackTilesKernel(PlainMatrix source, TiledMatrix target, int first_tile) {
  __shared__ uint32_t words[kStripCodeBytes / 4];
  const int tile = first_tile + blockIdx.x;
  const int first_row = blockIdx.x * kTileOutputs;
  const int first_place = blockIdx.y * target.strip_inputs();
  const int pairs_per_word = 16 / target.field_bits();
  uint32_t word = 0;
  for (int i = 0; i < pairs_per_word; ++i) {
    const int pair = Warp() * pairs_per_word + i;
    const int row = first_row + pair / 4 % 2 * 16 + pair % 2 * 8 + Lane() / 4;
    const int place = first_place + pair / 8 * 16 + pair / 2 % 2 * 8 + Lane() % 4 * 2;
    word |= (Field(source, target, row, place) | Field(source, target, row, place + 1) << 16)
            << (i * target.field_bits());
  }
  words[threadIdx.x] = word;
  __syncthreads();
  if (const int offset = WordOffset(Lane(), Warp()); offset < target.code_bytes()) {
    *reinterpret_cast<uint32_t*>(target.strips + target.offset(tile, blockIdx.y) + offset) =
        Folded(words + Lane(), Warp(), target.encoding.bits);
  }
  // Tiles that share their scale sets all write the same values.
  if (Warp() < target.scale_sets()) {
    reinterpret_cast<uint32_t*>(target.strips +
                                target.scales_offset(tile, blockIdx.y))[threadIdx.x] =
        SetWord(source, target, first_row, first_place + Warp() * target.encoding.set_inputs);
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
