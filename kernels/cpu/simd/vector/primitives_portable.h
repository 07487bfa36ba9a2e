#pragma once

#include "kernels/cpu/simd/vector/vector.h"

namespace spillway::SPILLWAY_TARGET {

inline constexpr int kIntegerTileRows = 2;
inline constexpr int kFloatTileRows = 4;

inline Floats MulAdd(Floats a, Floats b, Floats c) { return a * b + c; }

inline Words LoadShorts(const void* source) {
  return __builtin_convertvector(Load<Shorts>(source), Words);
}

inline Floats LoadHalves(const void* source) {
  const Words bits = LoadShorts(source);
  const auto magnitude = As<Ints>(bits & 0x7FFFU);
  const Ints normal = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7C00) & (112 << 23));
  const Floats value = magnitude < 0x400 ? ToFloat(magnitude) * 0x1p-24F : As<Floats>(normal);
  return As<Floats>(As<Words>(value) | (bits & 0x8000U) << 16);
}

inline Floats LoadBFloats(const void* source) { return As<Floats>(LoadShorts(source) << 16); }

inline Words LookUpBytes(Words table, Words indices) {
  const auto values = As<std::array<uint8_t, 16>>(table);
  auto bytes = As<std::array<uint8_t, 16>>(indices);
  for (uint8_t& byte : bytes) byte = values[byte];
  return As<Words>(bytes);
}

inline void StoreHalves(Floats values, void* target) {
  FromFloats(As<std::array<float, kLanes>>(values).data(), kLanes, DType::kF16, target);
}

template <typename Integer>
void StoreIntegers(Ints values, Integer* target) {
  for (int lane = 0; lane < kLanes; ++lane) target[lane] = static_cast<Integer>(values[lane]);
}

inline unsigned LaneBits(Ints mask) {
  return (mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8);
}

inline constexpr ByteDots kByteDots = ByteDots::kNarrow;
inline constexpr bool kByteSumsArePairs = false;

template <int kInputBits>
struct CodeDots {
  using Pairs = int16_t __attribute__((vector_size(4 * kLanes)));

  void Add(Words codes, Words inputs) {
    if constexpr (kInputBits == 8) {
      // These products fit in 16 bits, which every vector unit multiplies quickly.
      const auto pairs = As<Words>(As<Pairs>(codes & 0x00FF00FFU) * (As<Pairs>(inputs << 8) >> 8) +
                                   As<Pairs>(codes >> 8 & 0x00FF00FFU) * (As<Pairs>(inputs) >> 8));
      sums += LowHalves(pairs) + HighHalves(pairs);
    } else {
      sums += LowHalves(codes) * LowHalves(inputs) + HighHalves(codes) * HighHalves(inputs);
    }
  }
  [[nodiscard]] Ints Total() const { return sums; }

  static Ints LowHalves(Words pairs) { return As<Ints>(pairs << 16) >> 16; }
  static Ints HighHalves(Words pairs) { return As<Ints>(pairs) >> 16; }

  Ints sums;
};

}  // namespace spillway::SPILLWAY_TARGET
