#pragma once

#include "kernels/api/solver/lane_math.h"

namespace spillway {

// Half-quadratic quantization's search for a group's zero (Badri and Shaji, 2023).
template <typename Lanes>
class HqqZero {
  using Math = LaneMath<Lanes>;
  using Floats = typename Math::Floats;
  using Rounder = typename Math::Rounder;
  using Unpacked = typename Math::Unpacked;

 public:
  // Alternates between setting outliers aside and moving the zero to cancel the rest of the error.
  // Returns the zero with the least absolute error.
  SPILLWAY_HOST_DEVICE static Floats Tune(const Plane& weights, int rows, Rounder rounder) {
    Floats best_zero = rounder.zero;
    Floats best_error = Math::Splat(INFINITY);
    float beta = kFirstBeta;
    for (int round = 0; round < kRounds; ++round, beta *= kBetaGrowth) {
      Floats sum = {};
      Floats absolute_sum = {};
      Floats largest = {};
      for (int row = 0; row < rows; ++row) {
        const Floats error = rounder.ErrorInSteps(Lanes::Load(weights.at(row)));
        sum += error;
        absolute_sum += Math::Abs(error);
        largest = Math::Max(Math::Abs(error), largest);
      }
      best_zero = absolute_sum < best_error ? rounder.zero : best_zero;
      best_error = Math::Min(absolute_sum, best_error);
      // Few groups have steps so coarse that they can hold an outlier, and powers are slow.
      if (Lanes::Bits(largest * rounder.scale > kMinOutlier) != 0) {
        sum -= SumOutliers(weights, rows, rounder, beta);
      }
      const Floats move = sum / static_cast<float>(rows);
      if (Lanes::Bits(Math::Abs(move) >= kConverged) == 0) break;
      rounder.zero -= Math::Abs(move) >= kConverged ? move : Floats{};
    }
    return best_zero;
  }

 private:
  // The method's published settings: the error is measured in the p-norm, with a
  // penalty that starts at kFirstBeta and grows every round.
  static constexpr int kRounds = 20;
  static constexpr float kNorm = 0.7F;
  static constexpr float kFirstBeta = 10;
  static constexpr float kBetaGrowth = 1.01F;
  // Errors below this shrink to zero, even in the last round.
  static constexpr float kMinOutlier = 0.14F;
  // The search stops once the zero moves by less than this many quantization steps.
  static constexpr float kConverged = 1e-4F;

  // The part of the errors that the p-norm's shrinkage sets aside, summed, in steps.
  SPILLWAY_HOST_DEVICE static Floats SumOutliers(const Plane& weights, int rows,
                                                 const Rounder& rounder, float beta) {
    Unpacked sums(Floats{});
    for (int row = 0; row < rows; ++row) {
      const Floats errors = rounder.ErrorInSteps(Lanes::Load(weights.at(row))) * rounder.scale;
      const Unpacked unpacked(errors);
      for (unsigned lanes = Lanes::Bits(Math::Abs(errors) > kMinOutlier); lanes != 0;
           lanes &= lanes - 1) {
        const int lane = Lanes::Lowest(lanes);
        const float size = fabsf(unpacked.lanes[lane]);
        const float kept = size - powf(size, kNorm - 1) / beta;
        if (kept > 0) sums.lanes[lane] += copysignf(kept, unpacked.lanes[lane]);
      }
    }
    return Lanes::Load(sums.lanes) * rounder.inverse_scale;
  }
};

}  // namespace spillway
