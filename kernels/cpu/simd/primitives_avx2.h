#pragma once

#include "kernels/cpu/simd/vector.h"

namespace spillway::SPILLWAY_TARGET {

inline constexpr int kIntegerTileRows = 4;
inline constexpr int kFloatTileRows = 6;

inline Floats MulAdd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

inline Floats LoadHalves(const void* source) { return _mm256_cvtph_ps(Load<__m128i>(source)); }

inline Floats LoadBFloats(const void* source) {
  return As<Floats>(As<Words>(_mm256_cvtepu16_epi32(Load<__m128i>(source))) << 16);
}

inline void StoreHalves(Floats values, void* target) {
  Store(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT), target);
}

inline void StoreBytes(Ints values, void* target) {
  const auto both = As<__m256i>(values);
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
  Store(_mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts)), target);
}

inline bool AnyLane(Ints mask) { return _mm256_movemask_epi8(As<__m256i>(mask)) != 0; }

#ifdef SPILLWAY_TARGET_HAS_VNNI

template <int kFieldBits>
struct CodeDots {
  static constexpr float kBias = 0;

  // With the intrinsic, GCC copies the sums to another register and back each time.
  void Add(Words codes, Words inputs) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(inputs));
  }
  [[nodiscard]] Ints Total() const { return sums; }

  Ints sums;
};

#else

// AVX2 adds pairs of byte products in 16 bits. A whole block of 4-bit codes fits in that; 8-bit
// codes must first be centred, with their signs moved to the inputs, and widened at each step.
template <int kFieldBits>
struct CodeDots {
  static constexpr float kBias = kFieldBits == 8 ? 128 : 0;

  void Add(Words codes, Words inputs) {
    if constexpr (kFieldBits == 4) {
      sums = _mm256_add_epi16(sums, _mm256_maddubs_epi16(As<__m256i>(codes), As<__m256i>(inputs)));
    } else {
      const auto centred = As<__m256i>(codes ^ 0x80808080U);
      const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(centred),
                                                 _mm256_sign_epi8(As<__m256i>(inputs), centred));
      sums = _mm256_add_epi32(sums, Widen(pairs));
    }
    // Stops GCC from putting off the additions, which spills every product.
    asm("" : "+x"(sums));
  }
  [[nodiscard]] Ints Total() const { return As<Ints>(kFieldBits == 4 ? Widen(sums) : sums); }

  static __m256i Widen(__m256i pairs) { return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)); }

  __m256i sums;
};

#endif

}  // namespace spillway::SPILLWAY_TARGET
