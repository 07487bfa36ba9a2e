#pragma once

// Where a weight lies in a TiledMatrix, and how it is turned back into a 16-bit value.

#include "kernels/cuda/matmul/layouts.h"
#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/numbers.cuh"

namespace spillway::cuda {

// A lane's sixteen words of a strip are stored as four 16-byte pieces.
__device__ inline int WordOffset(int lane, int word) {
  return (word / 4 * kWarpSize + lane) * 16 + word % 4 * 4;
}

template <DType kType>
__device__ uint32_t MultiplyAddPairs(uint32_t left, uint32_t right, uint32_t addend) {
  uint32_t result = 0;
  if constexpr (kType == DType::kF16) {
#if __CUDA_ARCH__ >= 750
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(left), "r"(right), "r"(addend));
#endif
  } else {
#if __CUDA_ARCH__ >= 800
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(left), "r"(right), "r"(addend));
#endif
  }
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

// A lane's sixteen words of a strip, with narrow codes unfolded into the middle of 4-bit fields.
template <int kBits>
struct LaneCodes {
  __device__ LaneCodes(const std::byte* strip, int bits) {
    const auto load = [&](int piece) {
      const uint4 loaded = *reinterpret_cast<const uint4*>(strip + WordOffset(Lane(), 4 * piece));
      words[4 * piece] = loaded.x;
      words[4 * piece + 1] = loaded.y;
      words[4 * piece + 2] = loaded.z;
      words[4 * piece + 3] = loaded.w;
    };
#pragma unroll
    for (int piece = 0; piece < 4; ++piece) {
      if (kBits > 4 || piece < bits) load(piece);
    }
    if (kBits == 4 && bits < 4) Unfold(bits);
  }

  __device__ void Unfold(int bits) {
    constexpr uint32_t kOnes = 0x11111111;
    const auto each_word = [&](auto unfold) {
#pragma unroll
      for (int i = 0; i < 4; ++i) unfold(words[i], words[4 + i], words[8 + i], words[12 + i]);
    };
    if (bits == 3) {
      each_word([](uint32_t& a, uint32_t& b, uint32_t& c, uint32_t& d) {
        d = ((a >> 3 & kOnes) | (b >> 2 & 2 * kOnes) | (c >> 1 & 4 * kOnes)) + 4 * kOnes;
        a = (a & 7 * kOnes) + 4 * kOnes;
        b = (b & 7 * kOnes) + 4 * kOnes;
        c = (c & 7 * kOnes) + 4 * kOnes;
      });
    } else if (bits == 2) {
      each_word([](uint32_t& a, uint32_t& b, uint32_t& c, uint32_t& d) {
        d = (b >> 2 & 3 * kOnes) + 6 * kOnes;
        c = (b & 3 * kOnes) + 6 * kOnes;
        b = (a >> 2 & 3 * kOnes) + 6 * kOnes;
        a = (a & 3 * kOnes) + 6 * kOnes;
      });
    } else {
      each_word([](uint32_t& a, uint32_t& b, uint32_t& c, uint32_t& d) {
        d = (a >> 3 & kOnes) + 7 * kOnes;
        c = (a >> 2 & kOnes) + 7 * kOnes;
        b = (a >> 1 & kOnes) + 7 * kOnes;
        a = (a & kOnes) + 7 * kOnes;
      });
    }
  }

  __device__ uint32_t WordOfPair(int pair) const { return words[pair / (16 / kBits)]; }

  uint32_t words[16];
};

// A lane's view of a strip's scale sets.
struct LaneScales {
  __device__ LaneScales(const std::byte* sets, const TileEncoding& encoding)
      : across_outputs(encoding.output_group != 0),
        steps_per_set_log2(encoding.set_inputs / 32 - encoding.set_inputs / 128),
        first(sets + (across_outputs ? Lane() / 4 % 2 * 64 + Lane() % 4 * 16 : Lane() / 4 * 16)) {}

  // For groups of inputs, a (scale, offset) for each of the lane's four rows. For groups of
  // outputs, the scales of its two pairs of inputs, then their offsets.
  __device__ uint4 At(int step) const {
    return *reinterpret_cast<const uint4*>(first + (step >> steps_per_set_log2) * kScaleSetBytes);
  }

  bool across_outputs;
  int steps_per_set_log2;  // 0 to 3, for 16 to 128 inputs
  const std::byte* first;
};

// Scale sets that change with every step cost more to apply, so the coarser ones have kernels of
// their own.
constexpr bool HasFineScales(const TileEncoding& encoding) {
  return encoding.bits < 16 && encoding.set_inputs == kStepInputs;
}

// 32 rows by 16 inputs, as the `left` operand of Mma for each half of the rows.
struct WeightStep {
  uint32_t fragments[2][4];
};

struct WeightChunk {
  WeightStep steps[2];
};

template <DType kType, int kBits, bool kFine>
__device__ WeightStep DecodeStep(const LaneCodes<kBits>& codes, int step, uint4 set,
                                 bool across_outputs) {
  const uint32_t words[4] = {set.x, set.y, set.z, set.w};
  const bool across = kFine && across_outputs;
  WeightStep weights;
#pragma unroll
  for (int pair = 0; pair < 8; ++pair) {
    uint32_t values = codes.WordOfPair(8 * step + pair);
    if constexpr (kBits < 16) {
      const uint32_t of_row = words[pair / 4 * 2 + pair % 2];
      values = MultiplyAddPairs<kType>(
          CentredCodes<kType, kBits>(values, pair % (16 / kBits)),
          __byte_perm(of_row, words[pair / 2 % 2], across ? 0x7654 : 0x1010),
          __byte_perm(of_row, words[2 + pair / 2 % 2], across ? 0x7654 : 0x3232));
    }
    weights.fragments[pair / 4][pair % 4] = values;
  }
  return weights;
}

__device__ __noinline__ inline uint4 GatherEight(const uint16_t* row, const int32_t* order) {
  const auto pair = [&](int i) { return row[order[i]] | uint32_t{row[order[i + 1]]} << 16; };
  return {pair(0), pair(2), pair(4), pair(6)};
}

// One value of a dense TiledMatrix.
__device__ inline float DenseTiledValue(const TiledMatrix& matrix, int output, int input) {
  const int lane = output % 8 * 4 + input % 8 / 2;
  const int word = input / 16 % 2 * 8 + output / 16 % 2 * 4 + input / 8 % 2 * 2 + output / 8 % 2;
  const std::byte* strip =
      matrix.strips + matrix.offset(output / kTileOutputs, input / kChunkInputs);
  return LoadValue(strip + WordOffset(lane, word), matrix.dtype, input % 2);
}

}  // namespace spillway::cuda
