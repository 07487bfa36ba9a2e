#pragma once

// What the integer and the float matmuls share. A tile is a few rows times one panel.

#include "kernels/cpu/simd/matmul/streams.h"
#include "kernels/cpu/simd/vector/vector_math.h"

namespace spillway::SPILLWAY_TARGET {

inline const PackedMatrix& MatrixOf(const MatMulOp& op) {
  return static_cast<const PackedMatrix&>(*op.matrix);
}

// The hardware's own prefetching stops at each page, and keeps too few loads in flight. Where a
// kernel reads several streams, they divide this distance between them.
inline constexpr int kPrefetchBytes = 4096;

template <int kBytes>
[[gnu::always_inline]] inline void Prefetch(const std::byte* weights) {
  SPILLWAY_UNROLL
  for (int line = 0; line < kBytes; line += 64) __builtin_prefetch(weights + line);
}

template <int kRows>
using PanelSums = std::array<std::array<FloatsPair, kRows>, kStreamsFor<kRows>>;

// One row's blocks within the workspace.
template <typename Block>
struct PreparedRow {
  PreparedRow(const MatMulOp& op, int row, int tile_rows) {
    const int tile_start = row / tile_rows * tile_rows;
    stride = std::min(tile_rows, op.rows - tile_start);
    first = static_cast<Block*>(op.workspace) +
            static_cast<size_t>(tile_start) * MatrixOf(op).blocks + (row - tile_start);
  }

  Block& operator[](int block) const { return first[block * stride]; }

  Block* first;
  size_t stride;
};

// One block of a row, in the matrix's order.
[[gnu::always_inline]] inline void ReadInputBlock(const MatMulOp& op, size_t row, int block,
                                                  FloatBlock& target) {
  const PackedMatrix& matrix = MatrixOf(op);
  const float* inputs = static_cast<const float*>(op.input.data) + row * op.input.stride;
  for (int i = 0; i < kBlockInputs; i += kLanes) {
    const int32_t* order = matrix.gather.empty() ? nullptr : matrix.gather.data();
    Store(LoadOrdered(inputs, order, block * kBlockInputs + i, matrix.inputs()), &target[i]);
  }
}

[[gnu::noinline]] inline void ApplyEpilogue(const MatMulOp& op, int first_row, int panel,
                                            std::span<const FloatsPair> sums) {
  const int column = panel * kPanelWidth;
  const int available = op.matrix->outputs() - column;
  FloatsPair bias{};
  for (int half = 0; op.bias != nullptr && half < 2; ++half) {
    bias[half] = LoadUpTo(op.bias + column + half * kLanes, available - half * kLanes);
  }
  int row = first_row;
  for (const FloatsPair& sum : sums) {
    const FloatsPair y = {sum[0] + bias[0], sum[1] + bias[1]};
    if (op.epilogue == Epilogue::kGate) {
      StoreOutput(Activate(op.activation, Evens(y[0], y[1])) * Odds(y[0], y[1]), op.output, row,
                  column / 2, available / 2);
    }
    for (int half = 0; op.epilogue != Epilogue::kGate && half < 2; ++half) {
      const int start = column + half * kLanes;
      const int count = available - half * kLanes;
      if (op.epilogue == Epilogue::kStore) {
        StoreOutput(Activate(op.activation, y[half]), op.output, row, start, count);
      } else {
        float* residual = static_cast<float*>(op.output.data) +
                          static_cast<size_t>(row) * op.output.stride + start;
        StoreUpTo(LoadUpTo(residual, count) + y[half], residual, count);
      }
    }
    ++row;
  }
}

inline void FinishRow(const MatMulOp& op, int row, const float* sums) {
  const PackedMatrix& matrix = MatrixOf(op);
  for (int panel = 0; panel < matrix.panels; ++panel) {
    FloatsPair scaled;
    for (int half = 0; half < 2; ++half) {
      const int first = std::min(panel * kPanelWidth + half * kLanes, matrix.outputs());
      scaled[half] = LoadUpTo(sums + first, matrix.outputs() - first) * matrix.unit;
    }
    ApplyEpilogue(op, row, panel, {&scaled, 1});
  }
}

// Picks the Kernel::Multiply that has exactly the rows that are left, up to kRows.
template <typename Kernel, int kRows>
void MultiplyTile(const MatMulOp& op, int row, Streams panels) {
  if constexpr (kRows > 1) {
    if (op.rows - row < kRows) return MultiplyTile<Kernel, kRows - 1>(op, row, panels);
  }
  const PackedMatrix& matrix = MatrixOf(op);
  const auto* inputs = static_cast<const typename Kernel::Block*>(op.workspace) +
                       static_cast<size_t>(row) * matrix.blocks;
  PanelSums<kRows> sums;
  Kernel::template Multiply<kRows>(matrix, panels, inputs, sums);
  for (int stream = 0; stream < panels.CountFor<kRows>(); ++stream) {
    if constexpr (Kernel::kHasOutliers) Kernel::AddOutliers(op, row, panels[stream], sums[stream]);
    ApplyEpilogue(op, row, panels[stream], sums[stream]);
  }
}

template <typename Kernel, int kTileRows>
void MultiplyTiles(const MatMulOp& op, Interval rows, Interval panels) {
  ForEachStreams(panels, rows.end - rows.begin, [&](Streams streams) {
    for (int row = rows.begin; row < rows.end; row += kTileRows) {
      MultiplyTile<Kernel, kTileRows>(op, row, streams);
    }
  });
}

}  // namespace spillway::SPILLWAY_TARGET
