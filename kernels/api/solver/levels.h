#pragma once

// The evenly spaced values that one group's codes stand for: (code - zero) * scale.

#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels/api/solver/plane.h"

namespace spillway {

struct LevelRules {
  int bits = 4;
  DType scale_type = DType::kF16;
  bool symmetric = false;
  int least_zero = 0;

  [[nodiscard]] constexpr float top_code() const { return static_cast<float>((1 << bits) - 1); }
};

struct Levels {
  float scale = 0;
  float zero = 0;
};

template <typename To, typename From>
SPILLWAY_ANY_DEVICE To WithSameBits(From value) {
  To result;
  memcpy(&result, &value, sizeof(result));
  return result;
}

// The distance between the type's values near `value`, were its largest exponent unbounded.
SPILLWAY_ANY_DEVICE inline float SpacingIn(DType dtype, float value) {
  const auto power = WithSameBits<float>(WithSameBits<uint32_t>(value) & 0x7F800000U);
  if (dtype == DType::kF16) return (power > 0x1p-14F ? power : 0x1p-14F) * 0x1p-10F;
  return (power > 0x1p-100F ? power : 0x1p-100F) * (dtype == DType::kBF16 ? 0x1p-7F : 0x1p-23F);
}

SPILLWAY_ANY_DEVICE inline float NearestIn(DType dtype, float value) {
  const float spacing = SpacingIn(dtype, value);
  return rintf(value / spacing) * spacing;
}

// Rounded up, since a smaller scale would clip, and a subnormal one by a lot. Never zero.
SPILLWAY_ANY_DEVICE inline float StorableScale(DType dtype, float scale) {
  if (scale < 0x1p-100F) return 0x1p-14F;
  const float spacing = SpacingIn(dtype, scale);
  return ceilf(scale / spacing) * spacing;
}

// Both take a range that includes 0, which keeps the zero among the codes. The scale is NaN if
// `most` is.
SPILLWAY_ANY_DEVICE inline float SpanningScale(const LevelRules& rules, float least, float most) {
  return StorableScale(rules.scale_type, most / rules.top_code() - least / rules.top_code());
}

SPILLWAY_ANY_DEVICE inline Levels SpanningLevels(const LevelRules& rules, float least, float most) {
  if (rules.symmetric) {
    const float reach = -least > most ? -least : most;
    return {SpanningScale(rules, -reach, reach), static_cast<float>(1 << (rules.bits - 1))};
  }
  const float scale = SpanningScale(rules, least, most);
  // A range that is clipped at both ends is a tie, which rounding noise should not decide.
  const float zero = rintf(-least / scale - 5e-5F);
  const auto least_zero = static_cast<float>(rules.least_zero);
  if (zero >= least_zero) return {scale, zero};
  const float wider = most / (rules.top_code() - least_zero);
  return {wider > scale ? StorableScale(rules.scale_type, wider) : scale, least_zero};
}

}  // namespace spillway
