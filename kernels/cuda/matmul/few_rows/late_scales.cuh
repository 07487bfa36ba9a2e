#pragma once

// 16-bit arithmetic competes with the tensor cores, so with up to eight rows it is cheaper to
// multiply the unscaled codes, and to apply a set's scales and offsets to its sums.

#include "kernels/cuda/matmul/strips.cuh"

namespace spillway::cuda {

template <typename Format>
inline constexpr bool kCanScaleLate = Format::kBits == 4 && !Format::kFine && !Format::kIsBlock;

// Turns a set's sums of unscaled codes times inputs into sums of weights times inputs.
struct LateScales {
  // `totals` are the sums of the inputs alone.
  __device__ void AddTo(float (&sums)[2][4], const float (&unscaled)[2][4],
                        const float (&totals)[4]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& sum = sums[i / 4][i % 4];
      sum = fmaf(scales[i / 2], unscaled[i / 4][i % 4], fmaf(offsets[i / 2], totals[i % 2], sum));
    }
  }

  float scales[4];
  float offsets[4];
};

// Like StripReader, but leaves the scales out. A code is only masked: in float16 that makes it a
// subnormal number, and in bfloat16 it is written into the mantissa of 128.
template <typename Format, DType kType = Format::kType>
class UnscaledStripReader {
 public:
  // Multiplied like a fragment of weights, this sums the inputs.
  static constexpr uint32_t kOnes = Twice(kType == DType::kF16 ? 0x3C00 : 0x3F80);

  __device__ UnscaledStripReader(const Operands& operands, const std::byte* strip)
      : codes_(strip, Format::StoredBits(operands)), scales_(Format::ScalesIn(operands, strip)) {}

  __device__ WeightChunk DecodeChunk(int step) const { return {Decode(step), Decode(step + 1)}; }

  __device__ WeightStep Decode(int step) const {
    WeightStep weights;
#pragma unroll
    for (int pair = 0; pair < 8; ++pair) {
      const uint32_t word = codes_.WordOfPair(8 * step + pair);
      const int field = pair % 4;
      weights.fragments[pair / 4][field] =
          kType == DType::kF16 ? word >> (field / 2 * 8) & Twice(field % 2 == 0 ? 0x0F : 0xF0)
                               : MaskAndSet(word >> (4 * field), Twice(0x0F), Twice(0x4300));
    }
    return weights;
  }

  __device__ LateScales ScalesAt(int step) const {
    const uint4 set = scales_.At(step);
    const uint32_t words[4] = {set.x, set.y, set.z, set.w};
    constexpr float kGain = kType == Format::kType ? 1 : kWeightGain;
    constexpr float kMiddle = kType == DType::kF16 ? 8 : 128 + 8;
    LateScales late;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 pair = WidenPair(Format::kType, words[i]);
      // Odd fields, which were left four bits higher, belong to the odd ones of a lane's outputs.
      const float unit = kType != DType::kF16 ? 1 : i % 2 == 0 ? 0x1p24F : 0x1p20F;
      late.scales[i] = pair.x * (unit * kGain);
      late.offsets[i] = fmaf(pair.x, -kMiddle, pair.y) * kGain;
    }
    return late;
  }

 private:
  LaneCodes<4> codes_;
  LaneScales scales_;
};

}  // namespace spillway::cuda
