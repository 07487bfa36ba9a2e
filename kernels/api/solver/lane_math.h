#pragma once

#include <cstdint>

#include "kernels/api/solver/column_ops.h"

namespace spillway {

// A Lanes type holds one value for each of kCount neighbouring columns. This scalar one is for
// devices whose threads take a column each; the CPU has one for each vector width.
struct OneLane {
  using Floats = float;
  using Words = uint32_t;
  static constexpr int kCount = 1;

  static constexpr float Load(const float* source) { return *source; }
  template <typename T>
  static constexpr void Store(T value, T* target) {
    *target = value;
  }
  static constexpr float MulAdd(float left, float right, float sum) { return left * right + sum; }
  static constexpr uint32_t ToWords(float whole) { return static_cast<uint32_t>(whole); }
  // Bits has a bit for each lane where a comparison holds, and Lowest finds the first of them.
  static constexpr unsigned Bits(bool holds) { return holds ? 1 : 0; }
  static constexpr int Lowest(unsigned /*bits*/) { return 0; }
};

// Arithmetic on Lanes. Even functions that need no member of Lanes are templates of it, so that
// the linker keeps a separate copy for each instruction set.
template <typename Lanes>
struct LaneMath {
  using Floats = typename Lanes::Floats;

  SPILLWAY_HOST_DEVICE static Floats Splat(float value) { return value - Floats{}; }
  // Both give `right` where either is NaN.
  SPILLWAY_HOST_DEVICE static Floats Max(Floats left, Floats right) {
    return left > right ? left : right;
  }
  SPILLWAY_HOST_DEVICE static Floats Min(Floats left, Floats right) {
    return left < right ? left : right;
  }
  SPILLWAY_HOST_DEVICE static Floats Abs(Floats value) { return Max(-value, value); }
  // Rounds to an integer: next to the constant, floats are 1 apart.
  SPILLWAY_HOST_DEVICE static Floats Nearest(Floats value) {
    return (value + 0x1.8p23F) - 0x1.8p23F;
  }

  // Unpacks a vector, for arithmetic that is done a lane at a time.
  struct Unpacked {
    SPILLWAY_HOST_DEVICE explicit Unpacked(Floats values) { Lanes::Store(values, lanes); }

    float lanes[Lanes::kCount];
  };

  // The range of some weights, widened to include 0. `max` is NaN if a weight is not finite.
  struct Range {
    Floats min;
    Floats max;
  };

  SPILLWAY_HOST_DEVICE static Range RangeOf(const Plane& weights, int rows) {
    Range range = {};
    Floats poison = {};
    for (int row = 0; row < rows; ++row) {
      const Floats weight = Lanes::Load(weights.at(row));
      range = {Min(weight, range.min), Max(weight, range.max)};
      poison += weight * 0;
    }
    return {range.min, range.max + poison};
  }

  struct Rounder {
    Floats scale;
    Floats inverse_scale;
    Floats zero;
    Floats top_code;

    [[nodiscard]] SPILLWAY_HOST_DEVICE Floats ExactCode(Floats weight) const {
      return Lanes::MulAdd(weight, inverse_scale, zero);
    }
    [[nodiscard]] SPILLWAY_HOST_DEVICE Floats Code(Floats exact) const {
      return Nearest(Min(Max(exact, Floats{}), top_code));
    }
    [[nodiscard]] SPILLWAY_HOST_DEVICE Floats Level(Floats code) const {
      return (code - zero) * scale;
    }
    [[nodiscard]] SPILLWAY_HOST_DEVICE Floats ErrorInSteps(Floats weight) const {
      const Floats exact = ExactCode(weight);
      return exact - Code(exact);
    }
  };

  SPILLWAY_HOST_DEVICE static Rounder RounderOf(const GroupLevels& levels, int group, int column) {
    const Floats scale = Lanes::Load(levels.scales.at(group, column));
    return {scale, 1 / scale, Lanes::Load(levels.zeros.at(group, column)),
            Splat(levels.rules.top_code())};
  }
};

}  // namespace spillway
