#pragma once

// Reads the layout of TiledMatrix so that each lane of a vector has one output.
//
// A piece of a strip is eight lines of 64 bytes. Line v has the outputs v, v + 8, v + 16 and
// v + 24, with four words for each of four pairs of inputs. A panel is as many lines as a vector
// has pairs of lanes, and transposing it gives vectors whose lanes are [line][2].

#include "kernels/cpu/simd/experts/unfold.h"
#include "kernels/cpu/simd/vector/vector_math.h"

namespace spillway::SPILLWAY_TARGET {

inline constexpr int kLineBytes = 64;
inline constexpr int kPanelLines = kLanes / 2;
inline constexpr int kTilePanels = kTileOutputs / kPanelWidth;
inline constexpr int kVectorQuads = kLanes / 4;  // a quad is four words

// From each quad of both vectors, words kFirst and kFirst + kStep.
template <int kFirst, int kStep, int... kLane>
Words PickWords(Words left, Words right, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(
      left, right, (kLane / 2 % 2 * kLanes + kLane / 4 * 4 + kFirst + kLane % 2 * kStep)...);
}

// Quads kFirst, kFirst + 2 and so on, of `low` followed by `high`.
template <int kFirst, int... kLane>
Words PickQuads(Words low, Words high, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(low, high, ((kLane / 4 * 2 + kFirst) * 4 + kLane % 4)...);
}

using QuadSquare = std::array<Words, kVectorQuads>;

// Takes one vector from each line of a panel. Vector q of the result has the words kFirst and
// kFirst + kStep of their quad q.
template <int kFirst, int kStep>
[[gnu::always_inline]] inline QuadSquare LoadTransposed(const std::byte* lines) {
  QuadSquare square;
  SPILLWAY_UNROLL
  for (int i = 0; i < kVectorQuads; ++i) {
    square[i] =
        PickWords<kFirst, kStep>(Load<Words>(lines + 2 * i * kLineBytes),
                                 Load<Words>(lines + (2 * i + 1) * kLineBytes), kLaneSequence);
  }
  SPILLWAY_UNROLL
  for (int round = 0; round < kVectorQuads / 2; ++round) {
    const QuadSquare before = square;
    SPILLWAY_UNROLL
    for (int i = 0; i < kVectorQuads / 2; ++i) {
      square[i] = PickQuads<0>(before[2 * i], before[2 * i + 1], kLaneSequence);
      square[i + kVectorQuads / 2] = PickQuads<1>(before[2 * i], before[2 * i + 1], kLaneSequence);
    }
  }
  return square;
}

// The low and the high half of each word.
[[gnu::always_inline]] inline FloatsPair WidenPairs(Words pairs, DType dtype) {
  if (dtype == DType::kBF16) return {As<Floats>(pairs << 16), As<Floats>(pairs & 0xFFFF0000U)};
  const Shorts low = __builtin_convertvector(pairs, Shorts);
  const Shorts high = __builtin_convertvector(pairs >> 16, Shorts);
  return {LoadHalves(&low), LoadHalves(&high)};
}

// Stops at `end`: what follows is another thread's, and reading it twice would waste bandwidth.
template <int kBytes>
[[gnu::always_inline]] inline void PrefetchTiles(const std::byte* weights, const std::byte* end,
                                                 ptrdiff_t ahead = kTilePrefetchBytes) {
  if (end - weights <= ahead) return;
  SPILLWAY_UNROLL
  for (int line = 0; line < kBytes; line += kLineBytes) PrefetchTileLine(weights + ahead + line);
}

struct alignas(kLineBytes) UnfoldedStrip {
  std::array<std::byte, kStripCodeBytes> codes;
};

[[gnu::noinline]] inline const std::byte* UnfoldStrip(const std::byte* strip, int bits,
                                                      const std::byte* prefetch_end,
                                                      UnfoldedStrip& target) {
  for (int i = 0; i < bits; ++i) PrefetchTiles<kPieceBytes>(strip + i * kPieceBytes, prefetch_end);
  UnfoldPieces<kPieceBytes>(strip, bits, target.codes.data());
  return target.codes.data();
}

}  // namespace spillway::SPILLWAY_TARGET
