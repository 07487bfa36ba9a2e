#pragma once

// The solver's float32 GEMM. Both operands are packed into a thread's buffers, a tile at a time.

#include "kernels/cpu/simd/vector/vector_math.h"
#include "kernels/cpu/solver/solver_kernels.h"

namespace spillway::SPILLWAY_TARGET {

static_assert(kMinTileSide % kPanelWidth == 0 && kMinTileSide % kFloatTileRows == 0);

// Zero beyond the `available` values, which may be none.
inline Floats LoadWidened(const Rows& rows, int row, int column, int available) {
  const size_t index = static_cast<size_t>(row) * rows.stride + column;
  if (available >= kLanes) [[likely]] {
    if (rows.dtype == DType::kF32) return Load(static_cast<const float*>(rows.data) + index);
    const uint16_t* source = static_cast<const uint16_t*>(rows.data) + index;
    return rows.dtype == DType::kF16 ? LoadHalves(source) : LoadBFloats(source);
  }
  Floats values = {};
  for (int lane = 0; lane < available; ++lane) values[lane] = ValueAt(rows, row, column + lane);
  return values;
}

// The right operand becomes [panel][depth][kPanelWidth].
inline void CopyOperands(const GemmOp& op, Interval rows, Interval columns, Interval depth,
                         TileOperands& operands) {
  const int height = RoundUp(rows.end - rows.begin, kFloatTileRows);
  const int width = RoundUp(columns.end - columns.begin, kPanelWidth);
  const Rows left = op.left;
  const Rows right = op.right;
  for (int k = depth.begin; k < depth.end; ++k) {
    for (int i = 0; i < height; i += kLanes) {
      Store(LoadWidened(left, k, rows.begin + i, rows.end - rows.begin - i),
            &operands.left[k - depth.begin][i]);
    }
    for (int j = 0; j < width; j += kLanes) {
      const int place = (j / kPanelWidth * kTileDepth + k - depth.begin) * kPanelWidth;
      Store(LoadWidened(right, k, columns.begin + j, columns.end - columns.begin - j),
            &operands.right[place + j % kPanelWidth]);
    }
  }
}

using MicrotileSums = std::array<FloatsPair, kFloatTileRows>;

// The microkernel, whose sums fit in registers: kFloatTileRows rows from `row` on, by one panel.
inline MicrotileSums GemmMicrokernel(const TileOperands& operands, int row, int panel, int depth) {
  MicrotileSums sums = {};
  const float* right = &operands.right[panel * kTileDepth * kPanelWidth];
  for (int k = 0; k < depth; ++k, right += kPanelWidth) {
    const FloatsPair values = {Load(right), Load(right + kLanes)};
    const float* left = &operands.left[k][row];
    SPILLWAY_UNROLL
    for (int i = 0; i < kFloatTileRows; ++i) {
      const Floats weight = Splat(left[i]);
      sums[i] = {MulAdd(weight, values[0], sums[i][0]), MulAdd(weight, values[1], sums[i][1])};
    }
  }
  return sums;
}

inline void StoreMicrotile(const MicrotileSums& sums, float factor, bool accumulate, Plane result,
                           Extent extent) {
  for (int i = 0; i < std::min(extent.rows, kFloatTileRows); ++i) {
    for (int half = 0; half < 2 && half * kLanes < extent.columns; ++half) {
      float* target = result.at(i, half * kLanes);
      const int available = extent.columns - half * kLanes;
      const Floats earlier = accumulate ? LoadUpTo(target, available) : Floats{};
      StoreUpTo(MulAdd(sums[i][half], Splat(factor), earlier), target, available);
    }
  }
}

inline void MultiplyTile(const GemmOp& op, Interval rows, Interval columns,
                         TileOperands& operands) {
  for (int first = 0; first < op.depth; first += kTileDepth) {
    const int depth = std::min(kTileDepth, op.depth - first);
    CopyOperands(op, rows, columns, {first, first + depth}, operands);
    for (int column = columns.begin; column < columns.end; column += kPanelWidth) {
      const int panel = (column - columns.begin) / kPanelWidth;
      for (int row = rows.begin; row < rows.end; row += kFloatTileRows) {
        if (op.lower_triangle && row + kFloatTileRows <= column) continue;
        StoreMicrotile(GemmMicrokernel(operands, row - rows.begin, panel, depth), op.factor,
                       op.accumulate || first > 0, op.result.From(row, column),
                       {rows.end - row, columns.end - column});
      }
    }
  }
}

// At most kMaxTileSide columns.
inline void AddMagnitudes(const MagnitudesOp& op, Interval columns) {
  const int width = columns.end - columns.begin;
  std::array<Floats, kMaxTileSide / kLanes> sums = {};
  for (int row = 0; row < op.rows; ++row) {
    for (int j = 0; j < width; j += kLanes) {
      sums[j / kLanes] += Abs(LoadWidened(op.input, row, columns.begin + j, width - j));
    }
  }
  for (int j = 0; j < width; j += kLanes) {
    float* target = op.sums + columns.begin + j;
    StoreUpTo(LoadUpTo(target, width - j) + sums[j / kLanes], target, width - j);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
