#pragma once

// Readers of the blocks of codes that blocks/block_panels.h describes. For one dot and one half of
// a panel, Bytes gives each lane's four codes, and Pairs widens them to 16 bits: those of bytes 0
// and 2, then those of bytes 1 and 3.

#include "kernels/cpu/simd/vector/vector_math.h"

namespace spillway::SPILLWAY_TARGET {

using WordsPair = std::array<Words, 2>;
using Halves = uint16_t __attribute__((vector_size(4 * kLanes)));

inline Words EvenBytes(Words bytes) { return bytes & 0x00FF00FFU; }
inline Words OddBytes(Words bytes) { return As<Words>(As<Halves>(bytes) >> 8); }

// The inverse: the even bytes of `even` stay, and those of `odd` go between them.
inline Words JoinBytes(Words even, Words odd) {
  return EvenBytes(even) | As<Words>(As<Halves>(odd) << 8);
}

// The second half's codes stay where they are, and so count 16 times, which saves two shifts.
inline WordsPair NibblePairs(Words fields, int half) {
  const uint32_t mask = 0x000F000FU << (4 * half);
  return {fields & mask, OddBytes(fields) & mask};
}

// A dot's field in the plane of kWidth bits, moved to its place in the code.
template <int kWidth, int kPlace>
[[gnu::always_inline]] inline Words PlaneField(const std::byte* block, int dot, int half) {
  const auto words = Load<Words>(block + (2 * kPlace + dot % (2 * kWidth)) * sizeof(Words));
  const int shift = half * 4 + dot / (2 * kWidth) * kWidth - kPlace;
  return (shift >= 0 ? words >> shift : words << -shift) &
         (((1U << kWidth) - 1) << kPlace) * 0x01010101U;
}

template <int kBits>
struct IntegerCodes {
  static constexpr int kCodeBits = kBits;
  static constexpr bool kHasNibblePairs = kBits == 4;
  static constexpr int kBlockBytes = 2 * kBits * sizeof(Words);

  [[gnu::always_inline]] static Words Bytes(const std::byte* block, const WordsPair& /*table*/,
                                            int dot, int half) {
    if constexpr (kBits == 8) return Load<Words>(block + (2 * dot + half) * sizeof(Words));
    Words codes{};
    if constexpr ((kBits & 4) != 0) codes = PlaneField<4, 0>(block, dot, half);
    if constexpr ((kBits & 2) != 0) codes |= PlaneField < 2, kBits & 4 > (block, dot, half);
    if constexpr ((kBits & 1) != 0) codes |= PlaneField < 1, kBits & 6 > (block, dot, half);
    return codes;
  }

  [[gnu::always_inline]] static WordsPair Pairs(const std::byte* block, const WordsPair& table,
                                                int dot, int half) {
    if constexpr (kBits == 4) return NibblePairs(Load<Words>(block + dot * sizeof(Words)), half);
    const Words bytes = Bytes(block, table, dot, half);
    return {EvenBytes(bytes), OddBytes(bytes)};
  }
};

template <bool kWide>
struct TableCodes : IntegerCodes<4> {
  static constexpr bool kHasNibblePairs = false;

  [[gnu::always_inline]] static Words Bytes(const std::byte* block, const WordsPair& table, int dot,
                                            int half) {
    return LookUpBytes(table[0], PlaneField<4, 0>(block, dot, half));
  }

  [[gnu::always_inline]] static WordsPair Pairs(const std::byte* block, const WordsPair& table,
                                                int dot, int half) {
    const Words low = Bytes(block, table, dot, half);
    if constexpr (!kWide) return {EvenBytes(low), OddBytes(low)};
    const Words high = LookUpBytes(table[1], PlaneField<4, 0>(block, dot, half));
    return {JoinBytes(low, high), OddBytes(low) | (high & 0xFF00FF00U)};
  }
};

// Its pairs are float16. Moving FP8's bits into place divides it by 256, as the encoding wants.
struct Fp8Codes : IntegerCodes<8> {
  [[gnu::always_inline]] static WordsPair Pairs(const std::byte* block, const WordsPair& table,
                                                int dot, int half) {
    using Signed = int16_t __attribute__((vector_size(4 * kLanes)));
    const auto bytes = As<Halves>(Bytes(block, table, dot, half));
    return {As<Words>(As<Signed>(bytes << 8) >> 1) & 0xBF80BF80U,
            As<Words>(As<Signed>(bytes) >> 1) & 0xBF80BF80U};
  }
};

}  // namespace spillway::SPILLWAY_TARGET
