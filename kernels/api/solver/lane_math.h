#pragma once

#include "kernels/api/solver/column_ops.h"

namespace spillway {

// Arithmetic on neighbouring columns: one, as in OneLane, or a vector's worth. Even what needs no
// member of Lanes is a template of it, so that each instruction set gets code of its own.
template <typename Lanes>
struct LaneMath {
  using Floats = typename Lanes::Floats;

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
};

}  // namespace spillway
