#pragma once

// The matmul with quantized inputs, which uses integer dot products within each block. A group's
// offset multiplies the sum of its inputs, so real-valued zero points cost nothing in the inner
// loop.

#include "kernels/cpu/simd/experts/unfold.h"
#include "kernels/cpu/simd/matmul/round_inputs.h"

namespace spillway::SPILLWAY_TARGET {

template <int kFieldBits, int kInputBits, bool kFolded>
struct IntegerKernel {
  using Block = RoundedBlock<kInputBits>;
  using Dots = CodeDots<kInputBits>;
  static constexpr bool kHasOutliers = kInputBits == 8;
  static constexpr int kBlockBytes = CodeRow(kBlockInputs, kFieldBits) * kRowBytes;
  static constexpr uint32_t kFieldMask =
      ((1U << kFieldBits) - 1) * (kInputBits == 8 ? 0x01010101 : 0x00010001);

  [[gnu::always_inline]] static Words LoadCodes(const std::byte* block, int input, int half) {
    const auto words =
        Load<Words>(block + CodeRow(input, kFieldBits) * kRowBytes + half * sizeof(Words));
    return words >> CodeShift(input, kFieldBits, kInputBits) & kFieldMask;
  }

  template <int kRows>
  [[gnu::always_inline]] static void AddBlock(const std::byte* codes, const FloatsPair& scales,
                                              const Block* inputs, FloatsPair* sums) {
    std::array<std::array<Dots, 2>, kRows> dots{};
    SPILLWAY_UNROLL
    for (int input = 0; input < kBlockInputs; input += InputsPerDot(kInputBits)) {
      const Words low = LoadCodes(codes, input, 0);
      const Words high = LoadCodes(codes, input, 1);
      SPILLWAY_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Words adjacent = Load<uint32_t>(&inputs[row].values[input]) - Words{};
        dots[row][0].Add(low, adjacent);
        dots[row][1].Add(high, adjacent);
      }
    }
    SPILLWAY_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      const int row = i / 2;
      sums[row][i % 2] = MulAdd(ToFloat(dots[row][i % 2].Total()),
                                scales[i % 2] * inputs[row].scale, sums[row][i % 2]);
    }
  }

  // `inputs` is the last block of the group.
  template <int kRows>
  [[gnu::always_inline]] static void AddOffsets(const std::byte* header, const FloatsPair& scales,
                                                float middle_code, const Block* inputs,
                                                FloatsPair* sums) {
    SPILLWAY_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Floats offsets = MulAdd(scales[half], Splat(-middle_code),
                                    LoadHalves(header + (2 + half) * sizeof(Shorts)));
      SPILLWAY_UNROLL
      for (int row = 0; row < kRows; ++row) {
        sums[row][half] = MulAdd(offsets, Splat(inputs[row].group_sum), sums[row][half]);
      }
    }
  }

  template <int kRows>
  [[gnu::noinline]] static void Multiply(const PackedMatrix& matrix, Streams panels,
                                         const Block* inputs, PanelSums<kRows>& results) {
    const int streams = panels.CountFor<kRows>();
    const int ahead = kPrefetchBytes / streams;
    const size_t step = panels.step * matrix.panel_bytes;
    const std::byte* weights = matrix.panel(panels.first);
    PanelSums<kRows> sums{};
    std::array<FloatsPair, kStreamsFor<kRows>> scales{};
    for (int left = matrix.blocks; left > 0; left -= matrix.group_blocks) {
      const std::byte* headers = weights;
      for (int stream = 0; stream < streams; ++stream) {
        const std::byte* header = headers + stream * step;
        scales[stream] = {LoadHalves(header), LoadHalves(header + sizeof(Shorts))};
        Prefetch<kRowBytes>(header + ahead);
      }
      weights += kRowBytes;
      for (int block = std::min(left, matrix.group_blocks); block > 0; --block) {
        SPILLWAY_NO_UNROLL
        for (int stream = 0; stream < streams; ++stream) {
          const std::byte* codes = weights + stream * step;
          Prefetch<kFolded ? 3 * kRowBytes : kBlockBytes>(codes + ahead);
          alignas(Words) std::array<std::byte, kBlockBytes> unfolded;
          if (kFolded) UnfoldPieces<kRowBytes>(codes, matrix.block_rows, unfolded.data());
          AddBlock<kRows>(kFolded ? unfolded.data() : codes, scales[stream], inputs,
                          sums[stream].data());
        }
        weights += kFolded ? matrix.block_rows * kRowBytes : kBlockBytes;
        inputs += kRows;
      }
      for (int stream = 0; stream < streams; ++stream) {
        AddOffsets<kRows>(headers + stream * step, scales[stream], matrix.middle_code,
                          inputs - kRows, sums[stream].data());
      }
    }
    for (int stream = 0; stream < streams; ++stream) {
      SPILLWAY_UNROLL
      for (int i = 0; i < 2 * kRows; ++i)
        results[stream][i / 2][i % 2] = sums[stream][i / 2][i % 2];
    }
  }

  // The outliers' share of the offsets is already in the sums, through `group_sum`.
  [[gnu::noinline]] static void AddOutliers(const MatMulOp& op, int row, int panel,
                                            std::span<FloatsPair> sums) {
    const std::byte* weights = MatrixOf(op).panel(panel);
    const int bits = MatrixOf(op).block_rows;
    for (FloatsPair& sum : sums) {
      Floats low = sum[0];
      Floats high = sum[1];
      for (const Outlier* input = OutliersOf(op, row++); input->codes_at != 0; ++input) {
        low = MulAdd(OutlierWeights(weights, bits, *input, 0), Splat(input->value), low);
        high = MulAdd(OutlierWeights(weights, bits, *input, 1), Splat(input->value), high);
      }
      sum = {low, high};
    }
  }

  static Floats OutlierWeights(const std::byte* panel, int bits, const Outlier& input,
                               size_t half) {
    const std::byte* block = panel + input.codes_at + half * sizeof(Words);
    const Words words = kFolded ? Unfold<kRowBytes>(block, bits)[input.row]
                                : Load<Words>(block + input.row * kRowBytes);
    return ToFloat(As<Ints>(words >> input.shift & 0xF)) *
           LoadHalves(panel + input.scales_at + half * sizeof(Shorts));
  }
};

template <int kFieldBits, int kInputBits, bool kFolded = false>
constexpr MatMulKernels kIntegerMatMul = {
    kIntegerTileRows, RoundRow<kInputBits>,
    MultiplyTiles<IntegerKernel<kFieldBits, kInputBits, kFolded>, kIntegerTileRows>};

}  // namespace spillway::SPILLWAY_TARGET
