#pragma once

#include <cstdint>

namespace spillway {

// The Lanes for a device whose threads take a column each.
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
  // A bit for each lane where a comparison holds, and the first such lane.
  static constexpr unsigned Bits(bool holds) { return holds ? 1 : 0; }
  static constexpr int Lowest(unsigned /*bits*/) { return 0; }
};

}  // namespace spillway
