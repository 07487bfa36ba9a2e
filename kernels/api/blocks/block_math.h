#pragma once

// The value of one weight of a block format. It is all constexpr, so that a GPU can run it too.

#include <cstdint>

#include "kernels/api/blocks/codebook.h"

namespace spillway {

// All that one weight depends on.
struct BlockFields {
  uint32_t code = 0;
  bool negative = false;  // only for grids
  uint32_t scale = 0;
  uint32_t min = 0;
  uint32_t super_scale = 0;
  uint32_t super_min = 0;
};

// A finite floating-point number of up to 16 bits, whose exponent field is below 32.
template <int kExponentBits, int kMantissaBits>
constexpr float SmallFloat(uint32_t bits) {
  constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  const uint32_t exponent = bits >> kMantissaBits & ((1U << kExponentBits) - 1);
  const uint32_t mantissa = bits & ((1U << kMantissaBits) - 1);
  const float size =
      static_cast<float>(exponent == 0 ? 2 * mantissa : mantissa | 1U << kMantissaBits) *
      static_cast<float>(1U << exponent) *
      (1.0F / static_cast<float>(1 << (kBias + kMantissaBits)));
  return (bits >> (kExponentBits + kMantissaBits) & 1) != 0 ? -size : size;
}

// 2^(field - 127)
constexpr float E8M0Value(uint32_t field) {
  float value = 0x1p-127F;
  for (; field >= 16; field -= 16) value *= 0x1p16F;
  return value * static_cast<float>(1U << field);
}

// A group's scale, or its min.
constexpr float BlockScale(const BlockEncoding& encoding, uint32_t field, uint32_t super) {
  if (encoding.scales == ScaleKind::kHalf) return SmallFloat<5, 10>(field);
  if (encoding.scales == ScaleKind::kE8M0) return E8M0Value(field);
  auto sub = static_cast<float>(field);
  if (encoding.scales == ScaleKind::kCentred)
    sub -= static_cast<float>(1 << (encoding.scale_bits - 1));
  if (encoding.scales == ScaleKind::kOdd) sub = 2 * sub + 1;
  if (encoding.scales == ScaleKind::kE4M3) sub = SmallFloat<4, 3>(field) / 256;
  return SmallFloat<5, 10>(super) * sub;
}

// The value of a code for one of its inputs, before its sign and scale. `grids` is GridEntries().
constexpr float CodeValue(const BlockEncoding& encoding, const Codebook& codebook,
                          const uint32_t* grids, uint32_t code, int input) {
  if (encoding.codes == CodeKind::kInteger) return static_cast<float>(code) - encoding.zero_code();
  if (encoding.codes == CodeKind::kE4M3) return SmallFloat<4, 3>(code) / 256;
  if (encoding.is_table()) return codebook.values[code];
  const uint32_t entry = grids[codebook.first_entry + code];
  return codebook.values[entry >> (4 * (input % encoding.code_inputs())) & 7];
}

constexpr float BlockWeight(const BlockEncoding& encoding, const Codebook& codebook,
                            const uint32_t* grids, const BlockFields& fields, int input) {
  const float value = CodeValue(encoding, codebook, grids, fields.code, input);
  const float weight =
      (fields.negative ? -value : value) * BlockScale(encoding, fields.scale, fields.super_scale);
  return encoding.has_mins ? weight - BlockScale(encoding, fields.min, fields.super_min) : weight;
}

}  // namespace spillway
