#pragma once

// A word of AWQ's GEMM layout holds eight outputs, and a canonical word eight inputs.

#include <array>
#include <cstdint>

namespace spillway {

inline constexpr int kNibbles = 8;
// The output in each nibble, from the lowest.
inline constexpr std::array<int, kNibbles> kAwqOutputs = {0, 2, 4, 6, 1, 3, 5, 7};

using NibbleSquare = std::array<uint32_t, kNibbles>;

// Swaps the off-diagonal quarters of every square of side 2 * kSide.
template <int kSide, uint32_t kLowMask>
inline void SwapQuarters(NibbleSquare& words) {
  for (int row = 0; row < kNibbles; ++row) {
    if ((row & kSide) != 0) continue;
    const uint32_t difference = ((words[row] >> (4 * kSide)) ^ words[row + kSide]) & kLowMask;
    words[row] ^= difference << (4 * kSide);
    words[row + kSide] ^= difference;
  }
}

[[gnu::always_inline]] inline void TransposeNibbles(NibbleSquare& words) {
  SwapQuarters<4, 0x0000FFFF>(words);
  SwapQuarters<2, 0x00FF00FF>(words);
  SwapQuarters<1, 0x0F0F0F0F>(words);
}

}  // namespace spillway
