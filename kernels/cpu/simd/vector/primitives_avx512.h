#pragma once

#include "kernels/cpu/simd/vector/vector.h"

namespace spillway::SPILLWAY_TARGET {

inline constexpr int kIntegerTileRows = 6;
inline constexpr int kFloatTileRows = 8;

// GCC 12 warns of an uninitialised value inside the intrinsics that take no mask.
inline constexpr __mmask16 kAllLanes = 0xFFFF;

inline Floats MulAdd(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

inline Floats LoadHalves(const void* source) {
  return _mm512_maskz_cvtph_ps(kAllLanes, Load<__m256i>(source));
}

inline Words LoadShorts(const void* source) {
  return As<Words>(_mm512_maskz_cvtepu16_epi32(kAllLanes, Load<__m256i>(source)));
}

inline Floats LoadBFloats(const void* source) { return As<Floats>(LoadShorts(source) << 16); }

inline Words LookUpBytes(Words table, Words indices) {
  return As<Words>(_mm512_shuffle_epi8(As<__m512i>(table), As<__m512i>(indices)));
}

inline void StoreHalves(Floats values, void* target) {
  Store(_mm512_maskz_cvtps_ph(kAllLanes, values, _MM_FROUND_TO_NEAREST_INT), target);
}

inline void StoreIntegers(Ints values, int8_t* target) {
  Store(_mm512_maskz_cvtepi32_epi8(kAllLanes, As<__m512i>(values)), target);
}

inline void StoreIntegers(Ints values, int16_t* target) {
  Store(_mm512_maskz_cvtepi32_epi16(kAllLanes, As<__m512i>(values)), target);
}

inline unsigned LaneBits(Ints mask) { return _mm512_movepi32_mask(As<__m512i>(mask)); }

inline constexpr ByteDots kByteDots = ByteDots::kWide;
inline constexpr bool kByteSumsArePairs = false;

template <int kInputBits>
struct CodeDots {
  // With intrinsics, GCC copies the sums to another register and back each time.
  void Add(Words codes, Words inputs) {
    if constexpr (kInputBits == 8) {
      asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(inputs));
    } else {
      asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(inputs));
    }
  }
  [[nodiscard]] Ints Total() const { return sums; }

  Ints sums;
};

}  // namespace spillway::SPILLWAY_TARGET
