// The matmul in float32, since Pascal's float16 arithmetic is slow and Volta's tensor cores take
// other fragments. A lane keeps to its own weights: four outputs, and a quarter of the inputs.

#include "kernels/cuda/matmul/strips.cuh"
#include "kernels/cuda/matmul/tiled/single_stage.cuh"

namespace spillway::cuda {
namespace {

template <typename Format, int kRows>
class FloatArithmetic {
 public:
  static constexpr int kBits = Format::kBits;
  static constexpr int kBlocksPerMultiprocessor = kRows == 1 ? 3 : kRows <= 4 ? 2 : 1;

  __device__ FloatArithmetic(const TiledMatMul& matmul, const BlockWork& work)
      : matmul_(matmul), work_(work) {}

  __device__ void Begin(const uint16_t* const* /*input_rows*/) const {}

  __device__ void StoreInputs(std::byte* target, int /*row*/, uint4 values) const {
    const uint32_t words[4] = {values.x, values.y, values.z, values.w};
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const float2 first = WidenPair(matmul_.matrix.dtype, words[i]);
      const float2 second = WidenPair(matmul_.matrix.dtype, words[i + 1]);
      reinterpret_cast<float4*>(target)[i / 2] = {first.x, first.y, second.x, second.y};
    }
  }

  __device__ void MultiplyStrip(const std::byte* strip, const std::byte* inputs)
    requires(Format::kIsBlock)
  {
    BlockReader<Format::kKind, DType::kF32> reader(matmul_, strip);
#pragma unroll 1
    for (int step = 0; step < Format::kSteps; step += 2) {
      float weights[32];
      reader.DecodeChunk(weights);
      AddStep(weights, inputs, step);
      AddStep(weights + 16, inputs, step + 1);
    }
  }

  __device__ void MultiplyStrip(const std::byte* strip, const std::byte* inputs)
    requires(!Format::kIsBlock)
  {
    LaneCodes<kBits> codes(strip, matmul_.matrix.encoding.bits);
    const LaneScales scales(strip + matmul_.code_bytes, matmul_.matrix.encoding);
    // With many rows the loop stays rolled, to fit the instruction cache; the codes are shifted
    // along instead.
#pragma unroll(kRows == 1 ? 8 : 1)
    for (int step = 0; step < 32 / kBits; ++step) {
      float weights[16];
      Decode(codes, scales, step, weights);
#pragma unroll
      for (int i = 0; i < 16 - kBits / 2; ++i) codes.words[i] = codes.words[i + kBits / 2];
      AddStep(weights, inputs, step);
    }
  }

  __device__ void StoreSums(std::byte* memory) const {
    float* lane_sums = LaneSums(matmul_, work_, memory);
#pragma unroll
    for (int i = 0; i < kRows * 4; ++i) {
      float sum = sums_[i / 4][i % 4];
      sum += __shfl_xor_sync(kAllLanes, sum, 1);
      sum += __shfl_xor_sync(kAllLanes, sum, 2);
      if (Lane() % 4 == 0 && i / 4 < work_.rows)
        lane_sums[i / 4 * SumRowFloats(matmul_.tiling) + i % 4 * 8] = sum / GainOf<Format>();
    }
  }

 private:
  // `weights` are the step's eight pairs.
  __device__ void AddStep(const float* weights, const std::byte* inputs, int step) {
    const int first_pair =
        Format::kHasRuns ? step / 2 * 16 + Lane() % 4 * 4 + step % 2 * 2 : step * 8 + Lane() % 4;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const auto* pairs = reinterpret_cast<const float2*>(inputs + min(row, work_.rows - 1) *
                                                                       matmul_.input_row_bytes) +
                          first_pair;
      const float2 values[2] = {pairs[0], pairs[Format::kHasRuns ? 1 : 4]};
#pragma unroll
      for (int pair = 0; pair < 8; ++pair) {
        float& sum = sums_[row][pair / 4 * 2 + pair % 2];
        sum = fmaf(weights[2 * pair + 1], values[pair / 2 % 2].y,
                   fmaf(weights[2 * pair], values[pair / 2 % 2].x, sum));
      }
    }
  }

  // A code written at the top of 2^kBits's mantissa is added to it, which saves a conversion.
  __device__ static float RaisedCode(uint32_t word, int shift) {
    constexpr int kTop = 23 - kBits;
    const uint32_t moved = shift <= kTop ? word << (kTop - shift) : word >> (shift - kTop);
    return __uint_as_float(MaskAndSet(moved, ((1U << kBits) - 1) << kTop, (127U + kBits) << 23));
  }

  // The first eight pairs of `codes`.
  __device__ void Decode(const LaneCodes<kBits>& codes, const LaneScales& scales, int step,
                         float (&weights)[16]) const {
    const DType dtype = matmul_.matrix.dtype;
    if constexpr (kBits == 16) {
#pragma unroll
      for (int pair = 0; pair < 8; ++pair) {
        const float2 values = WidenPair(dtype, codes.words[pair]);
        weights[2 * pair] = values.x;
        weights[2 * pair + 1] = values.y;
      }
    } else {
      const uint4 set = scales.At(step);
      const float2 words[4] = {WidenPair(dtype, set.x), WidenPair(dtype, set.y),
                               WidenPair(dtype, set.z), WidenPair(dtype, set.w)};
      const auto apply = [&](auto scale_of) {
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          constexpr float kRaisedMiddle = 1.5F * (1 << kBits);
          const float2 scale = scale_of(i / 2, i % 2);
          const float code =
              RaisedCode(codes.WordOfPair(i / 2), i / 2 % (16 / kBits) * kBits + i % 2 * 16);
          weights[i] = fmaf(code, scale.x, fmaf(scale.x, -kRaisedMiddle, scale.y));
        }
      };
      if (scales.across_outputs) {
        apply([&](int pair, int second) {
          const float2 scale = words[pair / 2 % 2];
          const float2 offset = words[2 + pair / 2 % 2];
          return second != 0 ? float2{scale.y, offset.y} : float2{scale.x, offset.x};
        });
      } else {
        apply([&](int pair, int) { return words[pair / 4 * 2 + pair % 2]; });
      }
    }
  }

  const TiledMatMul& matmul_;
  const BlockWork& work_;
  float sums_[kRows][4] = {};
};

template <typename Format, int kRows>
using FloatMultiplier = SingleStageMultiplier<Format, FloatArithmetic<Format, kRows>>;

}  // namespace

MatMulKernel PortableKernel(const TiledMatrix& matrix, int block_rows) {
  return WithGeneralFormat<DType::kF32>(matrix.encoding, [&]<typename Format>() -> MatMulKernel {
    if (block_rows == 1) return TiledMatMulKernel<FloatMultiplier<Format, 1>>;
    if (block_rows <= 4) return TiledMatMulKernel<FloatMultiplier<Format, 4>>;
    return TiledMatMulKernel<FloatMultiplier<Format, kPortableBlockRows>>;
  });
}

}  // namespace spillway::cuda
