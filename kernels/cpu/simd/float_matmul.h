#pragma once

// Weights widened to float32 in registers, times unrounded inputs.

#include "kernels/cpu/simd/matmul_tiles.h"

namespace spillway::SPILLWAY_TARGET {

inline void PrepareFloatRow(const MatMulOp& op, int row) {
  const PreparedRow<FloatBlock> prepared(op, row, kFloatTileRows);
  for (int block = 0; block < MatrixOf(op).blocks; ++block) {
    ReadInputBlock(op, row, block, prepared[block]);
  }
}

// Readers give a panel's weights for one input after another, padding included.
template <Floats (*kWiden)(const void*)>
class DenseReader {
 public:
  DenseReader(const PackedMatrix& matrix, int panel) : next_(matrix.panel(panel)) {}

  [[gnu::always_inline]] void Next(Floats& low, Floats& high) {
    PrefetchAhead<2 * sizeof(Shorts)>(next_);
    low = kWiden(next_);
    high = kWiden(next_ + sizeof(Shorts));
    next_ += 2 * sizeof(Shorts);
  }

 private:
  const std::byte* next_;
};

class TableReader {
 public:
  TableReader(const PackedMatrix& matrix, int panel)
      : matrix_(matrix), codes_(matrix.panel(panel)), entry_(matrix.tables.panel_starts[panel]) {}

  [[gnu::always_inline]] void Next(Floats& low, Floats& high) {
    low = Decode(0);
    high = Decode(1);
    if (++input_ == step_end_ && input_ < matrix_.inputs()) {
      entry_ += matrix_.tables.step;
      step_end_ += matrix_.tables.inputs_per_step;
    }
  }

 private:
  [[nodiscard, gnu::always_inline]] Floats Decode(size_t half) const {
    const int bits = matrix_.field_bits;
    const size_t row = CodeRow(input_, bits);
    const Words codes =
        Load<Words>(codes_ + (2 * row + half) * sizeof(Words)) >> CodeShift(input_, bits, 16) &
        ((1U << bits) - 1);
    const size_t entry = entry_ + half * kLanes;
    return MulAdd(ToFloat(As<Ints>(codes)), Load(&matrix_.tables.scales[entry]),
                  Load(&matrix_.tables.offsets[entry]));
  }

  const PackedMatrix& matrix_;
  const std::byte* codes_;
  size_t entry_;
  int input_ = 0;
  int step_end_ = matrix_.tables.inputs_per_step;
};

template <typename Reader>
struct FloatKernel {
  using Block = FloatBlock;
  static constexpr bool kHasOutliers = false;

  template <int kRows>
  [[gnu::noinline]] static void Multiply(const PackedMatrix& matrix, int panel,
                                         const FloatBlock* inputs, FloatsPair* results) {
    // A lone row takes turns between two sets of sums, to hide the latency of addition.
    constexpr int kSets = kRows == 1 ? 2 : 1;
    Reader reader(matrix, panel);
    std::array<FloatsPair, size_t{kSets} * kRows> sums{};
    for (int block = 0; block < matrix.blocks; ++block, inputs += kRows) {
      SPILLWAY_PRAGMA(GCC unroll 2)
      for (int input = 0; input < kBlockInputs; input += kSets) {
        Floats low;
        Floats high;
        SPILLWAY_UNROLL
        for (int i = 0; i < kSets * kRows; ++i) {
          if (i % kRows == 0) reader.Next(low, high);
          const Floats value = Splat(inputs[i % kRows][input + i / kRows]);
          sums[i][0] = MulAdd(low, value, sums[i][0]);
          sums[i][1] = MulAdd(high, value, sums[i][1]);
        }
      }
    }
    SPILLWAY_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      results[i / 2][i % 2] = kSets == 1 ? sums[i / 2][i % 2] : sums[0][i % 2] + sums.back()[i % 2];
    }
  }
};

inline void MultiplyFloats(const MatMulOp& op, Interval rows, Interval panels) {
  const Packing packing = MatrixOf(op).packing;
  if (packing == Packing::kHalf) {
    MultiplyTiles<FloatKernel<DenseReader<LoadHalves>>, kFloatTileRows>(op, rows, panels);
  } else if (packing == Packing::kBFloat) {
    MultiplyTiles<FloatKernel<DenseReader<LoadBFloats>>, kFloatTileRows>(op, rows, panels);
  } else {
    MultiplyTiles<FloatKernel<TableReader>, kFloatTileRows>(op, rows, panels);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
