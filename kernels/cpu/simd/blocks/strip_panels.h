#pragma once

// Transposes one panel of a block format's strip into a run. Its lanes are [line][2], as in
// tile_loads.h, and its second half has the outputs 8 after those of its first.

#include "kernels/cpu/simd/blocks/run_kernels.h"
#include "kernels/cpu/simd/experts/tile_loads.h"

namespace spillway::SPILLWAY_TARGET {

// A panel's share of a piece, or of the 4-bit fields of a chunk.
using PanelLines = std::array<Words, kBlockDots>;
inline constexpr int kPanelLanes = 4 * kPanelLines;  // of the strip's 32

// A super-scale and a super-min and 64 bits, or four float16 scales and mins.
using RunHeader = std::array<Shorts, 16>;

using LineShorts = uint16_t __attribute__((vector_size(2 * kPanelLines)));

template <int... kLane>
Shorts ZipLines(LineShorts low, LineShorts high, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(low, high, (kLane / 2 + kLane % 2 * kPanelLines)...);
}

inline void TransposeHeader(const BlockStrip& layout, const std::byte* strip, int panel,
                            RunHeader& __restrict header) {
  const std::byte* plane = strip + layout.scales;
  const int planes = (layout.four_bit_plane - layout.scales) / kPlaneBytes;
  const int first_row = panel * kPanelLines;
  SPILLWAY_NO_UNROLL
  for (int i = 0; i < planes; ++i, plane += kPlaneBytes) {
    SPILLWAY_UNROLL
    for (int half = 0; half < 2; ++half) {
      const std::byte* rows = plane + 2 * (first_row + 8 * half);
      header[2 * i + half] =
          ZipLines(Load<LineShorts>(rows), Load<LineShorts>(rows + 32), kLaneSequence);
    }
  }
  if (layout.field_bytes % 2 == 0) return;
  for (int half = 0; half < 2; ++half) {
    for (int lane = 0; lane < kLanes; ++lane) {
      header[2 * planes + half][lane] =
          static_cast<uint16_t>(plane[first_row + 8 * half + lane / 2 + lane % 2 * 16]);
    }
  }
}

// For each quad q of the lines, calls take(q, first, second) with its words 0 and kStep, and with
// the other two.
template <int kStep, typename Take>
[[gnu::always_inline]] inline void ForEachQuad(const void* source, Take take) {
  const auto* lines = static_cast<const std::byte*>(source);
  SPILLWAY_UNROLL
  for (int quad = 0; quad < 4; quad += kVectorQuads) {
    const QuadSquare first = LoadTransposed<0, kStep>(lines + 16 * quad);
    const QuadSquare second = LoadTransposed<3 - kStep, kStep>(lines + 16 * quad);
    SPILLWAY_UNROLL
    for (int i = 0; i < kVectorQuads; ++i) take(quad + i, first[i], second[i]);
  }
}

template <int kTimes, int kPart, int... kLane>
Words RepeatWords(Words words, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(words, words, ((kPart * kLanes + kLane) / kTimes)...);
}

// Fills a panel's lines with each word of `source` kTimes over.
template <int kTimes>
[[gnu::always_inline]] inline PanelLines LoadRepeated(const void* source) {
  PanelLines lines;
  SPILLWAY_UNROLL
  for (int i = 0; i < kBlockDots; i += kTimes) {
    const auto words = Load<Words>(static_cast<const Words*>(source) + i / kTimes);
    lines[i] = RepeatWords<kTimes, 0>(words, kLaneSequence);
    lines[i + 1] = RepeatWords<kTimes, 1>(words, kLaneSequence);
    if constexpr (kTimes == 4) {
      lines[i + 2] = RepeatWords<kTimes, 2>(words, kLaneSequence);
      lines[i + 3] = RepeatWords<kTimes, 3>(words, kLaneSequence);
    }
  }
  return lines;
}

// The number of each lane's word within its quad.
inline Words WordNumbers() { return As<Words>(LaneNumbers(kLaneSequence)) % 4; }

// The planes of 2 and 1 bits as 4-bit fields. `slot` counts [chunk][lane].
template <int kBits>
[[gnu::always_inline]] inline PanelLines NarrowFields(const std::byte* strip, int slot) {
  PanelLines fields{};
  if constexpr ((kBits & 2) != 0) {
    fields = LoadRepeated<2>(strip + 8 * slot);
    SPILLWAY_UNROLL
    for (Words& words : fields) words = words >> (WordNumbers() % 2 * 2) & 0x33333333U;
  }
  if constexpr ((kBits & 1) != 0) {
    const PanelLines ones = LoadRepeated<4>(strip + (kBits & 2) * kPieceBytes + 4 * slot);
    SPILLWAY_UNROLL
    for (int i = 0; i < kBlockDots; ++i) {
      fields[i] |= (ones[i] >> WordNumbers() & 0x11111111U) << (kBits & 2);
    }
  }
  return fields;
}

inline Words SwapBits(Words words, uint32_t mask, int distance) {
  const Words differing = (words ^ words >> distance) & mask;
  return words ^ differing ^ differing << distance;
}

// Writes codes of up to 4 bits as IntegerCodes<4> reads them, and wider ones as bytes. kByBytes is
// for the tables whose words hold a pair in each byte.
template <int kBits, bool kByBytes = false>
void TransposeCodes(const BlockStrip& layout, const std::byte* strip, int panel,
                    RunBytes& __restrict run) {
  SPILLWAY_NO_UNROLL
  for (int chunk = 0; chunk < 4; ++chunk) {
    const int slot = chunk * 32 + panel * kPanelLanes;
    const PanelLines narrow = NarrowFields<kBits>(strip, slot);
    const void* lowest = kBits < 4 ? static_cast<const void*>(narrow.data())
                                   : strip + layout.four_bit_plane + 16 * slot;
    PanelLines low;
    ForEachQuad<1>(lowest, [&](int quad, Words first, Words second) {
      low[quad] = first;
      low[4 + quad] = second;
    });
    if constexpr (kBits <= 4) {
      SPILLWAY_UNROLL
      for (int dot = 0; dot < kBlockDots; ++dot) {
        run[chunk * kBlockDots + dot] =
            kByBytes ? SwapBits(SwapBits(low[dot], 0x00F000F0, 4), 0x0000FF00, 8) : low[dot];
      }
    } else {
      const auto join = [&](int dot, Words high) {
        Words* bytes = &run[2 * (chunk * kBlockDots + dot)];
        bytes[0] = (low[dot] & 0x0F0F0F0FU) | (high << 4 & 0xF0F0F0F0U);
        bytes[1] = (low[dot] >> 4 & 0x0F0F0F0FU) | (high & 0xF0F0F0F0U);
      };
      ForEachQuad<1>(narrow.data(), [&](int quad, Words first, Words second) {
        join(quad, first);
        join(4 + quad, second);
      });
    }
  }
}

// Reads a panel's 4-bit integers straight from a strip. The calls for a block share their shuffles.
struct StripNibbles {
  static constexpr int kCodeBits = 4;
  static constexpr bool kHasNibblePairs = true;
  static constexpr int kBlockBytes = kPieceBytes;

  [[gnu::always_inline]] static WordsPair Pairs(const std::byte* lines, const WordsPair& /*table*/,
                                                int dot, int half) {
    const std::byte* quads = lines + dot % 4 / kVectorQuads * sizeof(Words);
    const QuadSquare square = dot < 4 ? LoadTransposed<0, 1>(quads) : LoadTransposed<2, 1>(quads);
    return NibblePairs(square[dot % kVectorQuads], half);
  }
};

inline void TransposeBytes(const BlockStrip& /*layout*/, const std::byte* strip, int panel,
                           RunBytes& __restrict run) {
  SPILLWAY_NO_UNROLL
  for (int step = 0; step < 4; ++step) {
    ForEachQuad<2>(strip + step * kPieceBytes + panel * sizeof(PanelLines),
                   [&](int quad, Words first, Words second) {
                     Words* bytes = &run[2 * (4 * step + quad)];
                     bytes[0] = JoinBytes(first, second);
                     bytes[1] = OddBytes(first) | (second & 0xFF00FF00U);
                   });
  }
}

}  // namespace spillway::SPILLWAY_TARGET
