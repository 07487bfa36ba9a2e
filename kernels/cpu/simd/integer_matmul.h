#pragma once

// Codes times inputs rounded to 8 bits, with a scale for each block of inputs. A group's offset
// multiplies the sum of its inputs, so real-valued zero points cost nothing in the inner loop.

#include "kernels/cpu/simd/matmul_tiles.h"

namespace spillway::SPILLWAY_TARGET {

// Returns the sum of the rounded values.
inline float RoundBlock(const float* inputs, ByteBlock& block) {
  // Compared as integers, so that NaN is the largest and reaches the result through the scale.
  Ints largest_bits{};
  for (int i = 0; i < kBlockInputs; i += kLanes) {
    largest_bits = Max(largest_bits, As<Ints>(Abs(Load(inputs + i))));
  }
  const auto largest = As<float>(MaxOfLanes(largest_bits));
  const Floats factor = Splat(largest > 1e-30F ? 127 / largest : 0);
  Floats sum{};
  for (int i = 0; i < kBlockInputs; i += kLanes) {
    const Floats rounded = MulAdd(Load(inputs + i), factor, Splat(kRounder));
    StoreBytes(As<Ints>(As<Words>(rounded) - As<uint32_t>(kRounder)), &block.values[i]);
    sum += rounded - kRounder;
  }
  block.scale = largest * (1.0F / 127);
  return SumOfLanes(sum);
}

inline void PrepareByteRow(const MatMulOp& op, int row) {
  const PackedMatrix& matrix = MatrixOf(op);
  const PreparedRow<ByteBlock> prepared(op, row, kIntegerTileRows);
  FloatBlock spare;
  for (int group = 0; group < matrix.blocks; group += matrix.group_blocks) {
    float group_sum = 0;
    for (int i = group; i < std::min(matrix.blocks, group + matrix.group_blocks); ++i) {
      ByteBlock& block = prepared[i];
      const float sum = RoundBlock(ReadInputBlock(op, row, i, spare), block);
      block.scale *= matrix.unit;
      group_sum += sum * block.scale;
      block.group_sum = group_sum;
    }
  }
}

template <int kFieldBits>
struct IntegerKernel {
  using Block = ByteBlock;
  using Dots = CodeDots<kFieldBits>;
  static constexpr int kRowBytes = 2 * sizeof(Words);
  static constexpr int kBlockBytes = CodeRow(kBlockInputs, kFieldBits) * kRowBytes;

  [[gnu::always_inline]] static Words LoadCodes(const std::byte* block, int input, int half) {
    const auto words =
        Load<Words>(block + CodeRow(input, kFieldBits) * kRowBytes + half * sizeof(Words));
    return kFieldBits == 8 ? words : words >> CodeShift(input, kFieldBits) & 0x0F0F0F0FU;
  }

  template <int kRows>
  [[gnu::always_inline]] static void AddBlock(const std::byte* codes, const FloatsPair& scales,
                                              const ByteBlock* inputs, FloatsPair* sums) {
    std::array<std::array<Dots, 2>, kRows> dots{};
    SPILLWAY_UNROLL
    for (int input = 0; input < kBlockInputs; input += 4) {
      const Words low = LoadCodes(codes, input, 0);
      const Words high = LoadCodes(codes, input, 1);
      SPILLWAY_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Words four = Load<uint32_t>(&inputs[row].values[input]) - Words{};
        dots[row][0].Add(low, four);
        dots[row][1].Add(high, four);
      }
    }
    SPILLWAY_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      const int row = i / 2;
      sums[row][i % 2] = MulAdd(ToFloat(dots[row][i % 2].Total()),
                                scales[i % 2] * inputs[row].scale, sums[row][i % 2]);
    }
  }

  template <int kRows>
  [[gnu::noinline]] static void Multiply(const PackedMatrix& matrix, int panel,
                                         const ByteBlock* inputs, FloatsPair* results) {
    const std::byte* weights = matrix.panel(panel);
    std::array<FloatsPair, kRows> sums{};
    for (int left = matrix.blocks; left > 0; left -= matrix.group_blocks) {
      const std::byte* header = weights;
      const FloatsPair scales = {LoadHalves(header), LoadHalves(header + sizeof(Shorts))};
      PrefetchAhead<kRowBytes>(weights);
      weights += kRowBytes;
      for (int block = std::min(left, matrix.group_blocks); block > 0; --block) {
        PrefetchAhead<kBlockBytes>(weights);
        AddBlock<kRows>(weights, scales, inputs, sums.data());
        weights += kBlockBytes;
        inputs += kRows;
      }
      SPILLWAY_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Floats offsets = MulAdd(scales[half], Splat(Dots::kBias - matrix.middle_code),
                                      LoadHalves(header + (2 + half) * sizeof(Shorts)));
        SPILLWAY_UNROLL
        for (int row = 0; row < kRows; ++row) {
          sums[row][half] = MulAdd(offsets, Splat(inputs[row - kRows].group_sum), sums[row][half]);
        }
      }
    }
    SPILLWAY_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) results[i / 2][i % 2] = sums[i / 2][i % 2];
  }
};

inline void MultiplyIntegers(const MatMulOp& op, Interval rows, Interval panels) {
  if (MatrixOf(op).field_bits == 4) {
    MultiplyTiles<IntegerKernel<4>, kIntegerTileRows>(op, rows, panels);
  } else {
    MultiplyTiles<IntegerKernel<8>, kIntegerTileRows>(op, rows, panels);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
