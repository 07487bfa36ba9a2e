#pragma once

// Ops whose columns are independent, so that a device can give it a lane or a thread.
// `columns` is a multiple of kColumnMultiple. Their arithmetic is in column_math.h.

#include <cstdint>
#include <variant>

#include "kernels/api/solver/levels.h"

namespace spillway {

// Consecutive rows in groups, of which the last may be short.
struct RowGroups {
  int rows = 0;
  int columns = 0;
  int size = 0;

  [[nodiscard]] constexpr Extent extent() const { return {CeilDiv(rows, size), columns}; }
  [[nodiscard]] constexpr int RowsIn(int group) const {
    return rows - group * size < size ? rows - group * size : size;
  }
};

// The levels of each group and column.
struct GroupLevels {
  LevelRules rules;
  Plane scales;
  Plane zeros;
};

// Fits min-max levels with an integer zero point to each group. The scale is NaN if a weight is
// not finite.
struct FitOp {
  RowGroups groups;
  Plane weights;
  GroupLevels levels;
  float clip_ratio = 1;  // weights beyond this share of the largest magnitude are clipped

  [[nodiscard]] constexpr Extent extent() const { return groups.extent(); }
};

// Like FitOp, but the zero point is a real number, tuned by half-quadratic quantization.
struct HqqFitOp {
  RowGroups groups;
  Plane weights;
  GroupLevels levels;

  [[nodiscard]] constexpr Extent extent() const { return groups.extent(); }
};

// Finds each weight's nearest level. Either result is optional, and may replace the weights.
struct RoundOp {
  RowGroups groups;
  Plane weights;
  GroupLevels levels;
  Plane codes;
  Plane errors;                     // weight - level
  const float* divisors = nullptr;  // optional: one for each row, which divides its errors

  [[nodiscard]] constexpr Extent extent() const { return groups.extent(); }
};

// sums[g] = the sum over group g of left * right
struct DotOp {
  RowGroups groups;
  Plane left;
  Plane right;
  Plane sums;

  [[nodiscard]] constexpr Extent extent() const { return groups.extent(); }
};

// Writes QuantizedMatrix::codes.
struct PackOp {
  int rows = 0;
  int columns = 0;
  int bits = 0;
  Plane codes;
  const int32_t* places = nullptr;  // optional: the row of `codes` that each input is in
  uint32_t* words = nullptr;        // with a stride of `columns`

  [[nodiscard]] constexpr Extent extent() const { return {CeilDiv(rows * bits, 32), columns}; }
};

// GPTQ's recurrence. For each row k in turn:
//   value = values[k] + the sum over j < k of feedback[j][k] * errors[j]
//   values[k] = the code of value's nearest level
//   errors[k] = weights[k] - that level
// Without levels nothing is rounded: the value is its own code and level.
struct FeedbackOp {
  int rows = 0;  // at most kSolverBlock
  int columns = 0;
  Plane feedback;
  Plane weights;
  Plane values;
  Plane errors;        // may be the weights
  GroupLevels levels;  // optional; row k is in group (first_row + k) / group_size
  int first_row = 0;
  int group_size = 0;

  [[nodiscard]] constexpr Extent extent() const { return {1, columns}; }
};

// Replaces B with the X for which L^T X = B, where L is what FactorBlockOp left.
struct SolveOp {
  int rows = 0;  // at most kSolverBlock
  int columns = 0;
  Plane factor;
  Plane values;

  [[nodiscard]] constexpr Extent extent() const { return {1, columns}; }
};

using ColumnOp = std::variant<FitOp, HqqFitOp, RoundOp, DotOp, PackOp, FeedbackOp, SolveOp>;

}  // namespace spillway
