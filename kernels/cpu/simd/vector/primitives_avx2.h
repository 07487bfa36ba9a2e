#pragma once

#include "kernels/cpu/simd/vector/vector.h"

namespace spillway::SPILLWAY_TARGET {

inline constexpr int kIntegerTileRows = 4;
inline constexpr int kFloatTileRows = 6;

inline Floats MulAdd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

inline Floats LoadHalves(const void* source) { return _mm256_cvtph_ps(Load<__m128i>(source)); }

inline Words LoadShorts(const void* source) {
  return As<Words>(_mm256_cvtepu16_epi32(Load<__m128i>(source)));
}

inline Floats LoadBFloats(const void* source) { return As<Floats>(LoadShorts(source) << 16); }

inline Words LookUpBytes(Words table, Words indices) {
  return As<Words>(_mm256_shuffle_epi8(As<__m256i>(table), As<__m256i>(indices)));
}

inline void StoreHalves(Floats values, void* target) {
  Store(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT), target);
}

inline __m128i ToShorts(Ints values) {
  const auto both = As<__m256i>(values);
  return _mm_packs_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
}

inline void StoreIntegers(Ints values, int8_t* target) {
  Store(_mm_cvtsi128_si64(_mm_packs_epi16(ToShorts(values), __m128i{})), target);
}

inline void StoreIntegers(Ints values, int16_t* target) { Store(ToShorts(values), target); }

inline unsigned LaneBits(Ints mask) { return _mm256_movemask_ps(As<Floats>(mask)); }

#ifdef SPILLWAY_TARGET_HAS_VNNI

inline constexpr ByteDots kByteDots = ByteDots::kWide;
inline constexpr bool kByteSumsArePairs = false;

template <int kInputBits>
struct CodeDots {
  // With intrinsics, GCC copies the sums to another register and back each time.
  void Add(Words codes, Words inputs) {
    if constexpr (kInputBits == 8) {
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(inputs));
    } else {
      asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(inputs));
    }
  }
  [[nodiscard]] Ints Total() const { return sums; }

  Ints sums;
};

#else

inline constexpr ByteDots kByteDots = ByteDots::kNarrow;
inline constexpr bool kByteSumsArePairs = true;

// The products of a whole block of 4-bit codes fit in 16-bit sums, which are widened only once.
template <int kInputBits>
struct CodeDots {
  using Pairs = uint16_t __attribute__((vector_size(4 * kLanes)));
  using Sums = std::conditional_t<kInputBits == 8, Pairs, Ints>;

  void Add(Words codes, Words inputs) {
    const auto left = As<__m256i>(codes);
    const auto right = As<__m256i>(inputs);
    Sums added = sums + As<Sums>(kInputBits == 8 ? _mm256_maddubs_epi16(left, right)
                                                 : _mm256_madd_epi16(left, right));
    // Stops GCC from deferring the additions, which spills every product. Applied to the member
    // itself, this barrier would keep the sums in memory.
    asm("" : "+x"(added));
    sums = added;
  }
  [[nodiscard]] Ints Total() const {
    if constexpr (kInputBits == 16) return As<Ints>(sums);
    return As<Ints>(_mm256_madd_epi16(As<__m256i>(sums), _mm256_set1_epi16(1)));
  }

  // For 8-bit inputs. Both halves of each word of `factors` hold its lane's factor.
  [[nodiscard]] Ints TotalTimes(Words factors) const {
    return As<Ints>(_mm256_madd_epi16(As<__m256i>(sums), As<__m256i>(factors)));
  }

  Sums sums;
};

#endif

}  // namespace spillway::SPILLWAY_TARGET
