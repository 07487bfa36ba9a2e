#pragma once

// Rounds a row of inputs to integers, with a scale for each block. Real models have inputs hundreds
// of times the rest. Sixteen bits absorb that; with eight, such outliers are listed apart as
// floats, which cuts the error in log-probabilities to a third.

#include "kernels/cpu/simd/matmul/matmul_tiles.h"

namespace spillway::SPILLWAY_TARGET {

inline constexpr int kRowBytes = 2 * sizeof(Words);  // of codes, or of a group's scales and offsets

inline Outlier* OutliersOf(const MatMulOp& op, size_t row) {
  const PackedMatrix& matrix = MatrixOf(op);
  void* after_blocks =
      static_cast<RoundedBlock<8>*>(op.workspace) + static_cast<size_t>(op.rows) * matrix.blocks;
  return static_cast<Outlier*>(after_blocks) + row * OutlierSlots(matrix);
}

// The threshold is six times the mean magnitude, which normally distributed values almost never
// exceed. It is raised until the outliers fit in their list.
inline float OutlierThreshold(const MatMulOp& op, size_t row) {
  const float* inputs = static_cast<const float*>(op.input.data) + row * op.input.stride;
  const int size = op.matrix->inputs();
  Floats sizes{};
  for (int i = 0; i < size; i += kLanes) sizes += Abs(LoadUpTo(inputs + i, size - i));
  float threshold = std::max(6 * SumOfLanes(sizes) / static_cast<float>(size), 1e-30F);
  for (;; threshold *= 1.25F) {
    Ints counts{};
    for (int i = 0; i < size; i += kLanes)
      counts -= Abs(LoadUpTo(inputs + i, size - i)) > threshold;
    if (static_cast<int>(SumOfLanes(ToFloat(counts))) < OutlierSlots(MatrixOf(op)))
      return threshold;
  }
}

// Moves one block's outliers to the list at `next`, and returns their sum.
inline float TakeOutliers(const PackedMatrix& matrix, int group, int block, float threshold,
                          FloatBlock& inputs, Outlier*& next) {
  unsigned found = 0;
  for (int i = 0; i < kBlockInputs; i += kLanes) {
    found |= LaneBits(Abs(Load(&inputs[i])) > threshold) << i;
  }
  if (found == 0) return 0;
  const uint32_t header_row = group * (1 + matrix.group_blocks * matrix.block_rows);
  const uint32_t block_row = group + 1 + block * matrix.block_rows;
  float sum = 0;
  for (; found != 0; found &= found - 1) {
    const int i = std::countr_zero(found);
    *next = {block_row * kRowBytes, header_row * kRowBytes, static_cast<int16_t>(CodeRow(i, 4)),
             static_cast<int16_t>(CodeShift(i, 4, 8)), inputs[i] * matrix.unit};
    sum += next++->value;
  }
  for (int i = 0; i < kBlockInputs; i += kLanes) {
    const Floats values = Load(&inputs[i]);
    Store(Abs(values) > threshold ? Floats{} : values, &inputs[i]);
  }
  return sum;
}

// Returns the sum of the values as rounded.
template <typename Block>
float RoundBlock(const float* inputs, float unit, Block& block) {
  constexpr float kMaxValue = std::numeric_limits<typename Block::Value>::max();
  // Compared as integers, so that NaN is the largest and reaches the result through the scale.
  Ints largest_bits{};
  for (int i = 0; i < kBlockInputs; i += kLanes) {
    largest_bits = Max(largest_bits, As<Ints>(Abs(Load(inputs + i))));
  }
  const auto largest = As<float>(MaxOfLanes(largest_bits));
  const Floats factor = Splat(largest > 1e-30F ? kMaxValue / largest : 0);
  Floats sum{};
  for (int i = 0; i < kBlockInputs; i += kLanes) {
    const Floats rounded = MulAdd(Load(inputs + i), factor, Splat(kRounder));
    StoreIntegers(As<Ints>(As<Words>(rounded) - As<uint32_t>(kRounder)), &block.values[i]);
    sum += rounded - kRounder;
  }
  block.scale = largest * (unit / kMaxValue);
  return SumOfLanes(sum) * block.scale;
}

template <int kInputBits>
void RoundRow(const MatMulOp& op, int row) {
  constexpr bool kListsOutliers = kInputBits == 8;
  const PackedMatrix& matrix = MatrixOf(op);
  const PreparedRow<RoundedBlock<kInputBits>> prepared(op, row, kIntegerTileRows);
  const float threshold = kListsOutliers ? OutlierThreshold(op, row) : kInfinity;
  Outlier* next_outlier = kListsOutliers ? OutliersOf(op, row) : nullptr;
  for (int group = 0, block = 0; block < matrix.blocks; ++group) {
    float group_sum = 0;
    for (const int end = std::min(matrix.blocks, block + matrix.group_blocks); block < end;
         ++block) {
      FloatBlock inputs;
      ReadInputBlock(op, row, block, inputs);
      if (kListsOutliers) {
        group_sum += TakeOutliers(matrix, group, block, threshold, inputs, next_outlier);
      }
      group_sum += RoundBlock(inputs.data(), matrix.unit, prepared[block]);
      prepared[block].group_sum = group_sum;
    }
  }
  if (kListsOutliers) *next_outlier = {};
}

}  // namespace spillway::SPILLWAY_TARGET
