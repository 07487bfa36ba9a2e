#pragma once

// Where a weight lies in a TiledMatrix, and how it is turned back into a 16-bit value.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/matmul/layouts.h"
#include "kernels/cuda/numbers.cuh"

namespace spillway::cuda {

// A lane's sixteen words of a strip are stored as four 16-byte pieces.
__device__ inline int WordOffset(int lane, int word) {
  return (word / 4 * kWarpSize + lane) * 16 + word % 4 * 4;
}

template <DType kType>
__device__ uint32_t MultiplyAddPairs(uint32_t left, uint32_t right, uint32_t addend) {
  uint32_t result = 0;
#if __CUDA_ARCH__ >= 800
  if constexpr (kType == DType::kF16) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(left), "r"(right), "r"(addend));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(left), "r"(right), "r"(addend));
  }
#endif
  return result;
}

// (word & mask) | bits, in one instruction.
__device__ inline uint32_t MaskAndSet(uint32_t word, uint32_t mask, uint32_t bits) {
  uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
  return result;
}

constexpr uint32_t Twice(uint32_t half_word) { return half_word * 0x10001U; }

// The exact values of code - 2^(kBits - 1) for the word's pair number `pair`. A code written into
// the mantissa of 1024 (float16) or 128 (bfloat16) is added to it, which saves a conversion.
template <DType kType, int kBits>
__device__ uint32_t CentredCodes(uint32_t word, int pair) {
  if constexpr (kType == DType::kF16) {
    constexpr uint32_t kBase = Twice(0x6400), kOne = Twice(0x3C00), kSixteenth = Twice(0x2C00);
    constexpr uint32_t kMinus1032 = Twice(0xE408), kMinus72 = Twice(0xD480);
    constexpr uint32_t kMinus1152 = Twice(0xE480);
    if constexpr (kBits == 8) {
      return MultiplyAddPairs<kType>(MaskAndSet(word >> (8 * pair), Twice(0xFF), kBase), kOne,
                                     kMinus1152);
    }
    const uint32_t shifted = word >> (8 * (pair / 2));
    return pair % 2 == 0
               ? MultiplyAddPairs<kType>(MaskAndSet(shifted, Twice(0x0F), kBase), kOne, kMinus1032)
               : MultiplyAddPairs<kType>(MaskAndSet(shifted, Twice(0xF0), kBase), kSixteenth,
                                         kMinus72);
  } else {
    constexpr uint32_t kBase = Twice(0x4300), kOne = Twice(0x3F80), kSixteen = Twice(0x4180);
    constexpr uint32_t kMinus136 = Twice(0xC308), kMinus2304 = Twice(0xC510);
    const uint32_t low = MaskAndSet(word >> (kBits * pair), Twice(0x0F), kBase);
    if constexpr (kBits == 4) return MultiplyAddPairs<kType>(low, kOne, kMinus136);
    // The mantissa has only seven bits, so a byte goes in as two nibbles.
    const uint32_t high = MaskAndSet(word >> (kBits * pair + 4), Twice(0x0F), kBase);
    return MultiplyAddPairs<kType>(low, kOne, MultiplyAddPairs<kType>(high, kSixteen, kMinus2304));
  }
}

// 32 outputs by 32 inputs: [half of the inputs][half of the outputs].
struct WeightChunk {
  uint32_t fragments[2][2][4];
};

template <DType kType, int kBits>
__device__ WeightChunk DecodeChunk(const std::byte* strip, int chunk, int chunks_per_set_log2) {
  constexpr int kPieces = kBits / 4;
  constexpr int kPairsPerWord = 16 / kBits;
  uint4 pieces[kPieces];
#pragma unroll
  for (int piece = 0; piece < kPieces; ++piece) {
    pieces[piece] =
        *reinterpret_cast<const uint4*>(strip + WordOffset(Lane(), (chunk * kPieces + piece) * 4));
  }
  uint4 set = {};
  if constexpr (kBits < 16) {
    set = *reinterpret_cast<const uint4*>(strip + kStripCodeBytes +
                                          (chunk >> chunks_per_set_log2) * kScaleSetBytes +
                                          Lane() / 4 * 16);
  }
  const auto* words = reinterpret_cast<const uint32_t*>(pieces);
  const uint32_t scales[4] = {set.x, set.y, set.z, set.w};
  WeightChunk weights;
#pragma unroll
  for (int pair = 0; pair < 16; ++pair) {
    const int output_half = pair / 4 % 2;
    uint32_t values = words[pair / kPairsPerWord];
    if constexpr (kBits < 16) {
      const uint32_t scale = scales[2 * output_half + pair % 2];
      values =
          MultiplyAddPairs<kType>(CentredCodes<kType, kBits>(values, pair % kPairsPerWord),
                                  __byte_perm(scale, 0, 0x1010), __byte_perm(scale, 0, 0x3232));
    }
    weights.fragments[pair / 8][output_half][pair % 4] = values;
  }
  return weights;
}

// One value of a dense TiledMatrix.
__device__ inline float DenseTiledValue(const TiledMatrix& matrix, int output, int input) {
  const int lane = output % 8 * 4 + input % 8 / 2;
  const int word = input / 16 % 2 * 8 + output / 16 % 2 * 4 + input / 8 % 2 * 2 + output / 8 % 2;
  const std::byte* strip =
      matrix.strips + matrix.offset(output / kTileOutputs, input / kChunkInputs);
  return LoadValue(strip + WordOffset(lane, word), matrix.dtype, input % 2);
}

// Calls `body.template operator()<dtype, bits>()` for the matrix's encoding.
template <typename Body>
cudaError_t WithEncoding(DType dtype, int bits, Body body) {
  const auto with_type = [&]<DType kType>() {
    if (bits == 4) return body.template operator()<kType, 4>();
    if (bits == 8) return body.template operator()<kType, 8>();
    return body.template operator()<kType, 16>();
  };
  return dtype == DType::kF16 ? with_type.template operator()<DType::kF16>()
                              : with_type.template operator()<DType::kBF16>();
}

template <typename Body>
cudaError_t ForEachEncoding(Body body) {
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    for (const int bits : {4, 8, 16}) {
      if (const cudaError_t error = WithEncoding(dtype, bits, body)) return error;
    }
  }
  return cudaSuccess;
}

}  // namespace spillway::cuda
