#pragma once

// A group's quantization levels are the evenly spaced values of its codes: (code - zero) * scale.

#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels/api/solver/plane.h"

namespace spillway {

struct LevelRules {
  int bits = 4;
  DType scale_type = DType::kF16;
  bool symmetric = false;
  int min_zero = 0;

  [[nodiscard]] constexpr float top_code() const { return static_cast<float>((1 << bits) - 1); }
};

struct Levels {
  float scale = 0;
  float zero = 0;
};

template <typename To, typename From>
SPILLWAY_HOST_DEVICE To BitCast(From value) {
  To result;
  memcpy(&result, &value, sizeof(result));
  return result;
}

// The distance between the type's values near `value`, were its largest exponent unbounded.
SPILLWAY_HOST_DEVICE inline float SpacingIn(DType dtype, float value) {
  const auto power = BitCast<float>(BitCast<uint32_t>(value) & 0x7F800000U);
  if (dtype == DType::kF16) return (power > 0x1p-14F ? power : 0x1p-14F) * 0x1p-10F;
  return (power > 0x1p-100F ? power : 0x1p-100F) * (dtype == DType::kBF16 ? 0x1p-7F : 0x1p-23F);
}

SPILLWAY_HOST_DEVICE inline float NearestIn(DType dtype, float value) {
  const float spacing = SpacingIn(dtype, value);
  return rintf(value / spacing) * spacing;
}

// Rounded up, since a smaller scale would clip, and a subnormal one by a lot. Never zero.
SPILLWAY_HOST_DEVICE inline float StorableScale(DType dtype, float scale) {
  if (scale < 0x1p-100F) return 0x1p-14F;
  const float spacing = SpacingIn(dtype, scale);
  return ceilf(scale / spacing) * spacing;
}

// Both take a range that includes 0, which keeps the zero point among the codes. The scale is NaN
// if `max` is.
SPILLWAY_HOST_DEVICE inline float MinMaxScale(const LevelRules& rules, float min, float max) {
  return StorableScale(rules.scale_type, max / rules.top_code() - min / rules.top_code());
}

SPILLWAY_HOST_DEVICE inline Levels MinMaxLevels(const LevelRules& rules, float min, float max) {
  if (rules.symmetric) {
    const float limit = -min > max ? -min : max;
    return {MinMaxScale(rules, -limit, limit), static_cast<float>(1 << (rules.bits - 1))};
  }
  const float scale = MinMaxScale(rules, min, max);
  // A range that is clipped at both ends is a tie, which rounding noise should not decide.
  const float zero = rintf(-min / scale - 5e-5F);
  const auto min_zero = static_cast<float>(rules.min_zero);
  if (zero >= min_zero) return {scale, zero};
  const float wider = max / (rules.top_code() - min_zero);
  return {wider > scale ? StorableScale(rules.scale_type, wider) : scale, min_zero};
}

}  // namespace spillway
