#include "kernels/api/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace spillway {
namespace {

constexpr uint32_t kFloatInfinity = 0x7F800000;

template <typename Widen>
void WidenAll(const void* source, size_t count, float* target, Widen widen) {
  for (size_t i = 0; i < count; ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(source) + 2 * i, 2);
    target[i] = widen(bits);
  }
}

template <typename Narrow>
void NarrowAll(const float* source, size_t count, void* target, Narrow narrow) {
  for (size_t i = 0; i < count; ++i) {
    const uint16_t bits = narrow(source[i]);
    std::memcpy(static_cast<std::byte*>(target) + 2 * i, &bits, 2);
  }
}

}  // namespace

float HalfToFloat(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7FFFU;
  const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const uint32_t rebias = magnitude >= 0x7C00 ? 224U << 23 : 112U << 23;
  return std::bit_cast<float>(sign | (magnitude < 0x400 ? subnormal : (magnitude << 13) + rebias));
}

float BFloatToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t FloatToHalf(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000U;
  if (std::isnan(value)) return static_cast<uint16_t>(sign | 0x7E00);
  const float magnitude = std::min(std::abs(value), kMaxHalf);
  if (magnitude < 0x1p-14F) {
    // Next to 0.5 floats are 2^-24 apart, so the addition rounds to a subnormal half.
    return static_cast<uint16_t>(sign | (std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7FFU));
  }
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
  return static_cast<uint16_t>(sign | ((bits + 0xFFF + ((bits >> 13) & 1)) >> 13));
}

uint16_t FloatToBFloat(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > kFloatInfinity) return 0x7FC0;
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

void ToFloats(DType dtype, const void* source, size_t count, float* target) {
  if (dtype == DType::kF16) {
    WidenAll(source, count, target, [](uint16_t bits) { return HalfToFloat(bits); });
  } else if (dtype == DType::kBF16) {
    WidenAll(source, count, target, [](uint16_t bits) { return BFloatToFloat(bits); });
  } else if (count > 0) {
    std::memcpy(target, source, count * sizeof(float));
  }
}

void FromFloats(const float* source, size_t count, DType dtype, void* target) {
  if (dtype == DType::kF16) {
    NarrowAll(source, count, target, [](float value) { return FloatToHalf(value); });
  } else if (dtype == DType::kBF16) {
    NarrowAll(source, count, target, [](float value) { return FloatToBFloat(value); });
  } else if (count > 0) {
    std::memcpy(target, source, count * sizeof(float));
  }
}

}  // namespace spillway
