#pragma once

// The arithmetic of column_ops.h, for every device. Apply does one row of an op's extent, for
// Lanes::kCount columns.

#include "kernels/api/solver/column_ops.h"
#include "kernels/api/solver/hqq_zero.h"
#include "kernels/api/solver/lane_math.h"
#include "kernels/api/solver/substitution.h"

namespace spillway {

template <typename Lanes>
class ColumnMath {
 public:
  SPILLWAY_HOST_DEVICE static void Apply(const FitOp& op, int group, int column) {
    const Range range =
        Math::RangeOf(op.weights.From(group * op.groups.size, column), op.groups.RowsIn(group));
    const Floats limit = Math::Max(-range.min, range.max) * op.clip_ratio;
    const Unpacked min(Math::Max(-limit, range.min));
    const Unpacked max(Math::Min(limit, range.max));
    for (int lane = 0; lane < Lanes::kCount; ++lane) {
      const Levels levels = MinMaxLevels(op.levels.rules, min.lanes[lane], max.lanes[lane]);
      *op.levels.scales.at(group, column + lane) = levels.scale;
      *op.levels.zeros.at(group, column + lane) = levels.zero;
    }
  }

  SPILLWAY_HOST_DEVICE static void Apply(const HqqFitOp& op, int group, int column) {
    const Plane weights = op.weights.From(group * op.groups.size, column);
    const int rows = op.groups.RowsIn(group);
    const LevelRules& rules = op.levels.rules;
    const Range range = Math::RangeOf(weights, rows);
    const Unpacked min(range.min);
    const Unpacked max(range.max);
    for (int lane = 0; lane < Lanes::kCount; ++lane) {
      *op.levels.scales.at(group, column + lane) =
          MinMaxScale(rules, min.lanes[lane], max.lanes[lane]);
    }
    const Floats scale = Lanes::Load(op.levels.scales.at(group, column));
    // Starting with a level at exactly 0 gives slightly larger weight errors, but keeps a model's
    // predictions closer to the dense ones.
    const Rounder first = {scale, 1 / scale, Math::Nearest(-range.min / scale),
                           Math::Splat(rules.top_code())};
    const Unpacked zeros(HqqZero<Lanes>::Tune(weights, rows, first));
    for (int lane = 0; lane < Lanes::kCount; ++lane) {
      *op.levels.zeros.at(group, column + lane) = NearestIn(rules.scale_type, zeros.lanes[lane]);
    }
  }

  SPILLWAY_HOST_DEVICE static void Apply(const RoundOp& op, int group, int column) {
    const Rounder rounder = Math::RounderOf(op.levels, group, column);
    const int first = group * op.groups.size;
    const int end = first + op.groups.RowsIn(group);
    for (int row = first; row < end; ++row) {
      const Floats weight = Lanes::Load(op.weights.at(row, column));
      const Floats code = rounder.Code(rounder.ExactCode(weight));
      if (op.codes.data != nullptr) Lanes::Store(code, op.codes.at(row, column));
      if (op.errors.data == nullptr) continue;
      const Floats error = weight - rounder.Level(code);
      Lanes::Store(op.divisors == nullptr ? error : error / op.divisors[row],
                   op.errors.at(row, column));
    }
  }

  SPILLWAY_HOST_DEVICE static void Apply(const DotOp& op, int group, int column) {
    const int first = group * op.groups.size;
    const int end = first + op.groups.RowsIn(group);
    Floats sum = {};
    for (int row = first; row < end; ++row) {
      sum += Lanes::Load(op.left.at(row, column)) * Lanes::Load(op.right.at(row, column));
    }
    Lanes::Store(sum, op.sums.at(group, column));
  }

  SPILLWAY_HOST_DEVICE static void Apply(const PackOp& op, int word_row, int column) {
    typename Lanes::Words word = {};
    for (int input = 32 * word_row / op.bits; input < op.rows; ++input) {
      const int shift = input * op.bits - 32 * word_row;
      if (shift >= 32) break;
      const int row = op.places == nullptr ? input : op.places[input];
      const auto code = Lanes::ToWords(Lanes::Load(op.codes.at(row, column)));
      word |= shift < 0 ? code >> -shift : code << shift;
    }
    Lanes::Store(word, op.words + static_cast<size_t>(word_row) * op.columns + column);
  }

  SPILLWAY_HOST_DEVICE static void Apply(const FeedbackOp& op, int /*row*/, int column) {
    Substitution<Lanes>::Run(op.rows, op.feedback.data, op.feedback.stride, 1,
                             FeedbackStep{op, column});
  }

  SPILLWAY_HOST_DEVICE static void Apply(const SolveOp& op, int /*row*/, int column) {
    Substitution<Lanes>::Run(op.rows, op.factor.at(op.rows - 1, op.rows - 1), -op.factor.stride, -1,
                             SolveStep{op, column});
  }

 private:
  using Math = LaneMath<Lanes>;
  using Floats = typename Math::Floats;
  using Rounder = typename Math::Rounder;
  using Range = typename Math::Range;
  using Unpacked = typename Math::Unpacked;

  struct FeedbackStep {
    const FeedbackOp& op;
    int column;

    SPILLWAY_HOST_DEVICE Floats operator()(int row, Floats sum) const {
      Floats code = Lanes::Load(op.values.at(row, column)) + sum;
      Floats level = code;
      if (op.levels.scales.data != nullptr) {
        const Rounder rounder =
            Math::RounderOf(op.levels, (op.first_row + row) / op.group_size, column);
        code = rounder.Code(rounder.ExactCode(code));
        level = rounder.Level(code);
      }
      const Floats error = Lanes::Load(op.weights.at(row, column)) - level;
      Lanes::Store(code, op.values.at(row, column));
      Lanes::Store(error, op.errors.at(row, column));
      return error;
    }
  };

  // Back substitution, so rows are counted from the last.
  struct SolveStep {
    const SolveOp& op;
    int column;

    SPILLWAY_HOST_DEVICE Floats operator()(int from_last, Floats sum) const {
      const int row = op.rows - 1 - from_last;
      const Floats result =
          (Lanes::Load(op.values.at(row, column)) - sum) / *op.factor.at(row, row);
      Lanes::Store(result, op.values.at(row, column));
      return result;
    }
  };
};

}  // namespace spillway
