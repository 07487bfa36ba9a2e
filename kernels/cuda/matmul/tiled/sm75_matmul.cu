// The matmul on tensor cores that have only float16. Bfloat16 inputs are scaled row by row into
// its range, and bfloat16 weights by a constant.

#include "kernels/cuda/matmul/tiled/single_stage.cuh"
#include "kernels/cuda/matmul/tiled/strip_mma.cuh"

namespace spillway::cuda {
namespace {

template <typename Format, int kRowTiles>
class HalfArithmetic {
 public:
  static constexpr int kBits = Format::kBits;
  static constexpr int kBlocksPerMultiprocessor = kRowTiles < 8 ? 2 : 1;

  __device__ HalfArithmetic(const TiledMatMul& matmul, const BlockWork& work)
      : matmul_(matmul), work_(work), converts_(matmul.matrix.dtype == DType::kBF16) {}

  // Finds, for each row, the power of two that brings this block's inputs just below 2^15.
  __device__ void Begin(const uint16_t* const* input_rows) const {
    if (!converts_) return;
    const int step_inputs = matmul_.tiling.input_warps * 512 / kBits;
    const bool whole_row = work_.gather != nullptr;
    const int first = whole_row ? 0 : work_.first_step * step_inputs;
    const int end = whole_row ? matmul_.matrix.inputs
                              : min(matmul_.matrix.inputs, work_.end_step * step_inputs);
    for (int row = Warp(); row < work_.rows; row += WarpCount()) {
      uint32_t largest = 0;
#pragma unroll 4
      for (int input = first + 8 * Lane(); input < end; input += 8 * kWarpSize) {
        largest =
            max(largest,
                HighestExponent(__ldca(reinterpret_cast<const uint4*>(input_rows[row] + input))));
      }
      largest = WarpMax(largest);
      if (Lane() == 0) RowFactors()[row] = FactorIntoHalf(largest);
    }
  }

  __device__ void StoreInputs(std::byte* target, int row, uint4 values) const {
    *reinterpret_cast<uint4*>(target) = converts_ ? ToHalves(values, RowFactors()[row]) : values;
  }

  __device__ void MultiplyStrip(const std::byte* strip, const std::byte* inputs)
    requires(Format::kIsBlock)
  {
    uint32_t addresses[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) {
      addresses[i] = SharedAddress(inputs) + LaneInputByte<Format>() +
                     min(8 * i + LaneInputRow<Format>(), work_.rows - 1) * matmul_.input_row_bytes;
    }
    cuda::MultiplyStrip<Format, true>(matmul_, strip, addresses, sums_);
  }

  __device__ void MultiplyStrip(const std::byte* strip, const std::byte* inputs)
    requires(!Format::kIsBlock)
  {
    LaneCodes<kBits> codes(strip, matmul_.matrix.encoding.bits);
    if (kBits == 16 && converts_) {
#pragma unroll
      for (uint32_t& word : codes.words) word = ToHalves(word, kWeightGain);
    }
    const LaneScales scales(strip + matmul_.code_bytes, matmul_.matrix.encoding);
    const auto set_at = [&](int step) {
      return converts_ ? ToHalves(scales.At(step), kWeightGain) : scales.At(step);
    };
    uint4 set = {};
#pragma unroll
    for (int step = 0; step < 32 / kBits; step += 2) {
      WeightStep weights[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (kBits < 16 && ((step + i) & ((1 << scales.steps_per_set_log2) - 1)) == 0)
          set = set_at(step + i);
        weights[i] =
            DecodeStep<DType::kF16, kBits, true>(codes, step + i, set, scales.across_outputs);
      }
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) {
        const int row = min(8 * i + Lane() % 8, work_.rows - 1);
        uint32_t values[4];
        LoadMatrices(values, SharedAddress(inputs) + row * matmul_.input_row_bytes +
                                 step * kStepInputs * 2 + Lane() / 8 * 16);
#pragma unroll
        for (int part = 0; part < 4; ++part) {
          MmaSm75(sums_[i][part % 2], weights[part / 2].fragments[part % 2], values[part / 2 * 2],
                  values[part / 2 * 2 + 1]);
        }
      }
    }
  }

  __device__ void StoreSums(std::byte* memory) const {
    StoreTileSums(matmul_, work_, sums_, memory, [&](int row) {
      return 1.0F / (GainOf<Format>(converts_) * (converts_ ? RowFactors()[row] : 1));
    });
  }

 private:
  __device__ static float* RowFactors() {
    __shared__ float factors[kMaxBlockRows];
    return factors;
  }

  const TiledMatMul& matmul_;
  const BlockWork& work_;
  bool converts_;
  float sums_[kRowTiles][2][4] = {};
};

template <typename Format, int kRowTiles>
using HalfMultiplier = SingleStageMultiplier<Format, HalfArithmetic<Format, kRowTiles>>;

}  // namespace

MatMulKernel Sm75Kernel(const TiledMatrix& matrix, int block_rows) {
  return WithGeneralFormat<DType::kF16>(matrix.encoding, [&]<typename Format>() -> MatMulKernel {
    // The few-rows kernel takes most small batches, so block formats omit the kernel for 8 rows.
    if (block_rows <= 8) return TiledMatMulKernel<HalfMultiplier<Format, Format::kIsBlock ? 4 : 1>>;
    if (block_rows <= 32) return TiledMatMulKernel<HalfMultiplier<Format, 4>>;
    return TiledMatMulKernel<HalfMultiplier<Format, 8>>;
  });
}

}  // namespace spillway::cuda
