#pragma once

// Undoes the folding of codes of 1 to 3 bits that TiledMatrix describes.

#include "kernels/cpu/simd/vector/vector.h"

namespace spillway::SPILLWAY_TARGET {

// Returns the first vector of each of the four pieces.
template <int kPieceSize>
[[gnu::always_inline]] inline std::array<Words, 4> Unfold(const std::byte* folded, int bits) {
  constexpr uint32_t kOnes = 0x11111111;
  const auto a = Load<Words>(folded);
  if (bits == 1) return {a & kOnes, a >> 1 & kOnes, a >> 2 & kOnes, a >> 3 & kOnes};
  const auto b = Load<Words>(folded + kPieceSize);
  if (bits == 2) return {a & 3 * kOnes, a >> 2 & 3 * kOnes, b & 3 * kOnes, b >> 2 & 3 * kOnes};
  const auto c = Load<Words>(folded + 2 * kPieceSize);
  return {a & 7 * kOnes, b & 7 * kOnes, c & 7 * kOnes,
          (a >> 3 & kOnes) | (b >> 2 & 2 * kOnes) | (c >> 1 & 4 * kOnes)};
}

template <int kPieceSize>
[[gnu::always_inline]] inline void UnfoldPieces(const std::byte* folded, int bits,
                                                std::byte* __restrict target) {
  SPILLWAY_PRAGMA(GCC unroll 2)
  for (int at = 0; at < kPieceSize; at += sizeof(Words)) {
    const std::array<Words, 4> pieces = Unfold<kPieceSize>(folded + at, bits);
    SPILLWAY_UNROLL
    for (int i = 0; i < 4; ++i) Store(pieces[i], target + i * kPieceSize + at);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
