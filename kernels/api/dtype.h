#pragma once

#include <cstddef>
#include <cstdint>

namespace spillway {

enum class DType : uint8_t { kF32, kF16, kBF16 };

constexpr size_t SizeOf(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

inline constexpr float kMaxHalf = 65504.0F;

float HalfToFloat(uint16_t bits);
float BFloatToFloat(uint16_t bits);

// Both round to the nearest even value. FloatToHalf saturates, so finite values stay finite.
uint16_t FloatToHalf(float value);
uint16_t FloatToBFloat(float value);

// `source` and `target` need no alignment.
void ToFloats(DType dtype, const void* source, size_t count, float* target);
void FromFloats(const float* source, size_t count, DType dtype, void* target);

}  // namespace spillway
