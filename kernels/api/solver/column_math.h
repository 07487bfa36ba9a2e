#pragma once

// The arithmetic of column_ops.h, for every device. Apply does one row of an op's extent, for
// Lanes::kCount columns. Everything here depends on Lanes, so that each instruction set gets code
// of its own.

#include "kernels/api/solver/column_ops.h"

#if defined(__CUDACC__)
#define SPILLWAY_UNROLL_FULLY _Pragma("unroll")
#else
#define SPILLWAY_UNROLL_FULLY _Pragma("GCC unroll 8")
#endif

namespace spillway {

template <typename Lanes>
class ColumnMath {
 public:
  SPILLWAY_ANY_DEVICE static void Apply(const FitOp& op, int group, int column) {
    const Span span =
        SpanOf(op.weights.From(group * op.groups.size, column), op.groups.RowsIn(group));
    const Floats limit = Max(-span.least, span.most) * op.reach;
    const Split least(Max(-limit, span.least));
    const Split most(Min(limit, span.most));
    for (int lane = 0; lane < Lanes::kCount; ++lane) {
      const Levels levels = SpanningLevels(op.levels.rules, least.lanes[lane], most.lanes[lane]);
      *op.levels.scales.at(group, column + lane) = levels.scale;
      *op.levels.zeros.at(group, column + lane) = levels.zero;
    }
  }

  SPILLWAY_ANY_DEVICE static void Apply(const HqqFitOp& op, int group, int column) {
    const Plane weights = op.weights.From(group * op.groups.size, column);
    const int rows = op.groups.RowsIn(group);
    const LevelRules& rules = op.levels.rules;
    const Span span = SpanOf(weights, rows);
    const Split least(span.least);
    const Split most(span.most);
    for (int lane = 0; lane < Lanes::kCount; ++lane) {
      *op.levels.scales.at(group, column + lane) =
          SpanningScale(rules, least.lanes[lane], most.lanes[lane]);
    }
    const Floats scale = Lanes::Load(op.levels.scales.at(group, column));
    // Starting with a level at exactly 0 errs a little more on the weights, yet keeps a model's
    // predictions closer to the dense ones.
    const Rounder first = {scale, 1 / scale, Nearest(-span.least / scale), Splat(rules.top_code())};
    const Split zeros(TuneZero(weights, rows, first));
    for (int lane = 0; lane < Lanes::kCount; ++lane) {
      *op.levels.zeros.at(group, column + lane) = NearestIn(rules.scale_type, zeros.lanes[lane]);
    }
  }

  SPILLWAY_ANY_DEVICE static void Apply(const RoundOp& op, int group, int column) {
    const Rounder rounder = RounderOf(op.levels, group, column);
    const int first = group * op.groups.size;
    const int end = first + op.groups.RowsIn(group);
    for (int row = first; row < end; ++row) {
      const Floats weight = Lanes::Load(op.weights.at(row, column));
      const Floats code = rounder.Code(rounder.Place(weight));
      if (op.codes.data != nullptr) Lanes::Store(code, op.codes.at(row, column));
      if (op.errors.data == nullptr) continue;
      const Floats error = weight - rounder.Level(code);
      Lanes::Store(op.divisors == nullptr ? error : error / op.divisors[row],
                   op.errors.at(row, column));
    }
  }

  SPILLWAY_ANY_DEVICE static void Apply(const DotOp& op, int group, int column) {
    const int first = group * op.groups.size;
    const int end = first + op.groups.RowsIn(group);
    Floats sum = {};
    for (int row = first; row < end; ++row) {
      sum += Lanes::Load(op.left.at(row, column)) * Lanes::Load(op.right.at(row, column));
    }
    Lanes::Store(sum, op.sums.at(group, column));
  }

  SPILLWAY_ANY_DEVICE static void Apply(const PackOp& op, int word_row, int column) {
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

  SPILLWAY_ANY_DEVICE static void Apply(const FeedbackOp& op, int /*row*/, int column) {
    Substitute(op.rows, op.feedback.data, op.feedback.stride, 1, FeedbackStep{op, column});
  }

  SPILLWAY_ANY_DEVICE static void Apply(const SolveOp& op, int /*row*/, int column) {
    Substitute(op.rows, op.factor.at(op.rows - 1, op.rows - 1), -op.factor.stride, -1,
               SolveStep{op, column});
  }

 private:
  using Floats = typename Lanes::Floats;

  // Half-quadratic quantization's published settings: the error is measured in the p-norm, with a
  // penalty that starts at kFirstBeta and grows every round.
  static constexpr int kRounds = 20;
  static constexpr float kNorm = 0.7F;
  static constexpr float kFirstBeta = 10;
  static constexpr float kBetaGrowth = 1.01F;
  // Even in the last round, shrinking takes a smaller error to zero.
  static constexpr float kLeastOutlier = 0.14F;
  // A zero that moves by less than this many steps has settled.
  static constexpr float kSettled = 1e-4F;

  SPILLWAY_ANY_DEVICE static Floats Splat(float value) { return value - Floats{}; }
  // Both give `right` where either is NaN.
  SPILLWAY_ANY_DEVICE static Floats Max(Floats left, Floats right) {
    return left > right ? left : right;
  }
  SPILLWAY_ANY_DEVICE static Floats Min(Floats left, Floats right) {
    return left < right ? left : right;
  }
  SPILLWAY_ANY_DEVICE static Floats Abs(Floats value) { return Max(-value, value); }
  // Next to this number, floats are 1 apart.
  SPILLWAY_ANY_DEVICE static Floats Nearest(Floats value) {
    return (value + 0x1.8p23F) - 0x1.8p23F;
  }

  // For arithmetic that is done a lane at a time.
  struct Split {
    SPILLWAY_ANY_DEVICE explicit Split(Floats values) { Lanes::Store(values, lanes); }

    float lanes[Lanes::kCount];
  };

  // It takes in 0. `most` is NaN if a weight is not finite.
  struct Span {
    Floats least;
    Floats most;
  };

  SPILLWAY_ANY_DEVICE static Span SpanOf(const Plane& weights, int rows) {
    Span span = {};
    Floats poison = {};
    for (int row = 0; row < rows; ++row) {
      const Floats weight = Lanes::Load(weights.at(row));
      span = {Min(weight, span.least), Max(weight, span.most)};
      poison += weight * 0;
    }
    return {span.least, span.most + poison};
  }

  struct Rounder {
    Floats scale;
    Floats inverse_scale;
    Floats zero;
    Floats top_code;

    [[nodiscard]] SPILLWAY_ANY_DEVICE Floats Place(Floats weight) const {
      return Lanes::MulAdd(weight, inverse_scale, zero);
    }
    [[nodiscard]] SPILLWAY_ANY_DEVICE Floats Code(Floats place) const {
      return Nearest(Min(Max(place, Floats{}), top_code));
    }
    [[nodiscard]] SPILLWAY_ANY_DEVICE Floats Level(Floats code) const {
      return (code - zero) * scale;
    }
    [[nodiscard]] SPILLWAY_ANY_DEVICE Floats ErrorInSteps(Floats weight) const {
      const Floats place = Place(weight);
      return place - Code(place);
    }
  };

  SPILLWAY_ANY_DEVICE static Rounder RounderOf(const GroupLevels& levels, int group, int column) {
    const Floats scale = Lanes::Load(levels.scales.at(group, column));
    return {scale, 1 / scale, Lanes::Load(levels.zeros.at(group, column)),
            Splat(levels.rules.top_code())};
  }

  // The part of the errors that the p-norm's shrinkage sets aside, summed, in steps.
  SPILLWAY_ANY_DEVICE static Floats SumOutliers(const Plane& weights, int rows,
                                                const Rounder& rounder, float beta) {
    Split sums(Floats{});
    for (int row = 0; row < rows; ++row) {
      const Floats errors = rounder.ErrorInSteps(Lanes::Load(weights.at(row))) * rounder.scale;
      const Split split(errors);
      for (unsigned lanes = Lanes::Bits(Abs(errors) > kLeastOutlier); lanes != 0;
           lanes &= lanes - 1) {
        const int lane = Lanes::Lowest(lanes);
        const float size = fabsf(split.lanes[lane]);
        const float kept = size - powf(size, kNorm - 1) / beta;
        if (kept > 0) sums.lanes[lane] += copysignf(kept, split.lanes[lane]);
      }
    }
    return Lanes::Load(sums.lanes) * rounder.inverse_scale;
  }

  // Alternates between setting outliers aside and moving the zero to cancel the rest of the error.
  // Returns the zero with the least absolute error.
  SPILLWAY_ANY_DEVICE static Floats TuneZero(const Plane& weights, int rows, Rounder rounder) {
    Floats best_zero = rounder.zero;
    Floats best_error = Splat(INFINITY);
    float beta = kFirstBeta;
    for (int round = 0; round < kRounds; ++round, beta *= kBetaGrowth) {
      Floats sum = {};
      Floats absolute_sum = {};
      Floats largest = {};
      for (int row = 0; row < rows; ++row) {
        const Floats error = rounder.ErrorInSteps(Lanes::Load(weights.at(row)));
        sum += error;
        absolute_sum += Abs(error);
        largest = Max(Abs(error), largest);
      }
      best_zero = absolute_sum < best_error ? rounder.zero : best_zero;
      best_error = Min(absolute_sum, best_error);
      // Few groups have steps so coarse that they can hold an outlier, and powers are slow.
      if (Lanes::Bits(largest * rounder.scale > kLeastOutlier) != 0) {
        sum -= SumOutliers(weights, rows, rounder, beta);
      }
      const Floats move = sum / static_cast<float>(rows);
      if (Lanes::Bits(Abs(move) >= kSettled) == 0) break;
      rounder.zero -= Abs(move) >= kSettled ? move : Floats{};
    }
    return best_zero;
  }

  // results[k] = step(k, the sum over j < k of results[j] * matrix[j * down + k * across]), for
  // each k in turn. Several sums are formed at once, to share loads and hide latency.
  template <typename Step>
  SPILLWAY_ANY_DEVICE static void Substitute(int count, const float* matrix, ptrdiff_t down,
                                             ptrdiff_t across, const Step& step) {
    constexpr int kAtOnce = 8;
    Floats results[kSolverBlock];
    int first = 0;
    for (; first + kAtOnce <= count; first += kAtOnce) {
      SubstituteSome<kAtOnce>(first, matrix + first * across, down, across, step, results);
    }
    for (; first < count; ++first) {
      SubstituteSome<1>(first, matrix + first * across, down, across, step, results);
    }
  }

  template <int kCount, typename Step>
  SPILLWAY_ANY_DEVICE static void SubstituteSome(int first, const float* matrix, ptrdiff_t down,
                                                 ptrdiff_t across, const Step& step,
                                                 Floats* results) {
    Floats sums[kCount] = {};
    for (int j = 0; j < first; ++j) {
      SPILLWAY_UNROLL_FULLY
      for (int k = 0; k < kCount; ++k) {
        sums[k] = Lanes::MulAdd(results[j], Splat(matrix[j * down + k * across]), sums[k]);
      }
    }
    SPILLWAY_UNROLL_FULLY
    for (int j = 0; j < kCount; ++j) {
      const Floats result = results[first + j] = step(first + j, sums[j]);
      SPILLWAY_UNROLL_FULLY
      for (int k = j + 1; k < kCount; ++k) {
        sums[k] = Lanes::MulAdd(result, Splat(matrix[(first + j) * down + k * across]), sums[k]);
      }
    }
  }

  struct FeedbackStep {
    const FeedbackOp& op;
    int column;

    SPILLWAY_ANY_DEVICE Floats operator()(int row, Floats sum) const {
      Floats code = Lanes::Load(op.values.at(row, column)) + sum;
      Floats level = code;
      if (op.levels.scales.data != nullptr) {
        const Rounder rounder = RounderOf(op.levels, (op.first_row + row) / op.group_size, column);
        code = rounder.Code(rounder.Place(code));
        level = rounder.Level(code);
      }
      const Floats error = Lanes::Load(op.weights.at(row, column)) - level;
      Lanes::Store(code, op.values.at(row, column));
      Lanes::Store(error, op.errors.at(row, column));
      return error;
    }
  };

  // Counts its rows from the last.
  struct SolveStep {
    const SolveOp& op;
    int column;

    SPILLWAY_ANY_DEVICE Floats operator()(int from_last, Floats sum) const {
      const int row = op.rows - 1 - from_last;
      const Floats result =
          (Lanes::Load(op.values.at(row, column)) - sum) / *op.factor.at(row, row);
      Lanes::Store(result, op.values.at(row, column));
      return result;
    }
  };
};

}  // namespace spillway
