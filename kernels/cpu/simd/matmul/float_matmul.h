#pragma once

// The matmul with float32 inputs. Weights are converted to float32 in registers.

#include "kernels/cpu/simd/matmul/matmul_tiles.h"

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
  DenseReader() = default;
  DenseReader(const PackedMatrix& matrix, int panel) : next_(matrix.panel(panel)) {}

  [[gnu::always_inline]] void Next(int ahead, Floats& low, Floats& high) {
    Prefetch<2 * sizeof(Shorts)>(next_ + ahead);
    low = kWiden(next_);
    high = kWiden(next_ + sizeof(Shorts));
    next_ += 2 * sizeof(Shorts);
  }

 private:
  const std::byte* next_ = nullptr;
};

class TableReader {
 public:
  TableReader() = default;
  TableReader(const PackedMatrix& matrix, int panel)
      : matrix_(&matrix),
        codes_(matrix.panel(panel)),
        entry_(matrix.tables.panel_starts[panel]),
        step_end_(matrix.tables.inputs_per_step) {}

  [[gnu::always_inline]] void Next(int /*ahead*/, Floats& low, Floats& high) {
    low = Decode(0);
    high = Decode(1);
    if (++input_ == step_end_ && input_ < matrix_->inputs()) {
      entry_ += matrix_->tables.step;
      step_end_ += matrix_->tables.inputs_per_step;
    }
  }

 private:
  [[nodiscard, gnu::always_inline]] Floats Decode(size_t half) const {
    const int bits = matrix_->field_bits;
    const size_t row = CodeRow(input_, bits);
    const Words codes =
        Load<Words>(codes_ + (2 * row + half) * sizeof(Words)) >> CodeShift(input_, bits, 16) &
        ((1U << bits) - 1);
    const size_t entry = entry_ + half * kLanes;
    return MulAdd(ToFloat(As<Ints>(codes)), Load(&matrix_->tables.scales[entry]),
                  Load(&matrix_->tables.offsets[entry]));
  }

  const PackedMatrix* matrix_ = nullptr;
  const std::byte* codes_ = nullptr;
  size_t entry_ = 0;
  int input_ = 0;
  int step_end_ = 0;
};

template <typename Reader>
struct FloatKernel {
  using Block = FloatBlock;
  static constexpr bool kHasOutliers = false;

  // With few rows, the inputs alternate between two sets of sums, to hide the latency of addition.
  template <int kRows>
  using Sums = std::array<FloatsPair, size_t{kRows <= 2 ? 2 : 1} * kRows>;

  template <int kRows, int kInputs>
  [[gnu::always_inline]] static void AddInputs(Reader& reader, int ahead, const FloatBlock* inputs,
                                               int first, Sums<kRows>& sums) {
    constexpr int kSums = std::tuple_size_v<Sums<kRows>>;
    Sums<kRows> held;
    SPILLWAY_UNROLL
    for (int i = 0; i < 2 * kSums; ++i) held[i / 2][i % 2] = sums[i / 2][i % 2];
    SPILLWAY_PRAGMA(GCC unroll 2)
    for (int input = 0; input < kInputs; input += kSums / kRows) {
      Floats low;
      Floats high;
      SPILLWAY_UNROLL
      for (int i = 0; i < kSums; ++i) {
        if (i % kRows == 0) reader.Next(ahead, low, high);
        const Floats value = Splat(inputs[i % kRows][first + input + i / kRows]);
        held[i][0] = MulAdd(low, value, held[i][0]);
        held[i][1] = MulAdd(high, value, held[i][1]);
      }
    }
    SPILLWAY_UNROLL
    for (int i = 0; i < 2 * kSums; ++i) sums[i / 2][i % 2] = held[i / 2][i % 2];
  }

  template <int kRows>
  [[gnu::noinline]] static void Multiply(const PackedMatrix& matrix, Streams panels,
                                         const FloatBlock* inputs, PanelSums<kRows>& results) {
    constexpr int kTurnInputs = kRows == 1 ? 8 : kBlockInputs;
    const int streams = panels.CountFor<kRows>();
    const int ahead = kPrefetchBytes / streams;
    std::array<Reader, kStreamsFor<kRows>> readers;
    for (int stream = 0; stream < streams; ++stream) readers[stream] = {matrix, panels[stream]};
    std::array<Sums<kRows>, kStreamsFor<kRows>> sums{};
    for (int block = 0; block < matrix.blocks; ++block, inputs += kRows) {
      SPILLWAY_NO_UNROLL
      for (int first = 0; first < kBlockInputs; first += kTurnInputs) {
        SPILLWAY_NO_UNROLL
        for (int stream = 0; stream < streams; ++stream) {
          Reader reader = readers[stream];
          AddInputs<kRows, kTurnInputs>(reader, ahead, inputs, first, sums[stream]);
          readers[stream] = reader;
        }
      }
    }
    for (int stream = 0; stream < streams; ++stream) {
      SPILLWAY_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) {
        Floats total = sums[stream][i / 2][i % 2];
        if constexpr (kRows <= 2) total += sums[stream][kRows + i / 2][i % 2];
        results[stream][i / 2][i % 2] = total;
      }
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
