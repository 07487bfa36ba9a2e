#pragma once

#include "kernels/cpu/simd/vector.h"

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

inline void StoreHalves(Floats values, void* target) {
  FromFloats(As<std::array<float, kLanes>>(values).data(), kLanes, DType::kF16, target);
}

inline void StoreBytes(Ints values, void* target) {
  for (int lane = 0; lane < kLanes; ++lane) {
    static_cast<int8_t*>(target)[lane] = static_cast<int8_t>(values[lane]);
  }
}

inline bool AnyLane(Ints mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }

// A code times an input fits in 16 bits, which every vector unit multiplies quickly.
template <int kFieldBits>
struct CodeDots {
  using Pairs = int16_t __attribute__((vector_size(4 * kLanes)));
  static constexpr float kBias = 0;

  void Add(Words codes, Words inputs) {
    const Pairs even = As<Pairs>(codes & 0x00FF00FFU) * (As<Pairs>(inputs << 8) >> 8);
    const Pairs odd = As<Pairs>(codes >> 8 & 0x00FF00FFU) * (As<Pairs>(inputs) >> 8);
    sums += kFieldBits == 4 ? Widen(even + odd) : Widen(even) + Widen(odd);
  }
  [[nodiscard]] Ints Total() const { return sums; }

  static Ints Widen(Pairs pairs) {
    return (As<Ints>(As<Words>(pairs) << 16) >> 16) + (As<Ints>(pairs) >> 16);
  }

  Ints sums;
};

}  // namespace spillway::SPILLWAY_TARGET
