#pragma once

// Looks up the grid codes of one panel of a strip, and writes them as 4-bit codes of a table: the
// index of a value, and above it the sign.

#include "kernels/cpu/simd/blocks/strip_panels.h"

namespace spillway::SPILLWAY_TARGET {

// A word for each of the strip's lanes that a panel has.
using LaneWords = WordsPair;
static_assert(sizeof(LaneWords) == kPanelLanes * sizeof(uint32_t));

inline LaneWords LoadLaneShorts(const void* plane) {
  return {LoadShorts(plane), LoadShorts(static_cast<const Shorts*>(plane) + 1)};
}

// IQ1_S keeps the top bit of its codes with their scales. This makes a plane of it like the others.
inline LaneWords Iq1TopPlane(const BlockStrip& layout, const std::byte* strip, int panel) {
  std::array<uint32_t, kPanelLanes> plane;
  for (int line = 0; line < kPanelLines; ++line) {
    uint32_t bits = 0;
    for (int i = 0; i < 4; ++i) {
      const int row = i * 8 + panel * kPanelLines + line;
      const uint32_t tops = Load<uint16_t>(strip + layout.fields + 2 * row) >> 3 & 0x1111;
      // The product gathers the four bits in bits 12 to 15.
      bits |= (tops * 0x1248 >> 12 & 15) << (i % 2 * 8 + i / 2 * 4);
    }
    std::fill_n(&plane[4 * line], 4, bits);
  }
  return Load<LaneWords>(plane.data());
}

// [chunk][part][row of the lane][lane]
using GridCodes = std::array<std::array<std::array<LaneWords, 4>, 2>, 4>;

inline void ReadGridCodes(const BlockStrip& layout, const std::byte* strip, int panel,
                          GridCodes& __restrict codes) {
  const int lane = panel * kPanelLanes;
  for (int part = 0; part < layout.parts; ++part) {
    // Byte i of highs[chunk] collects row i's bits above the eighth.
    std::array<LaneWords, 4> highs{};
    for (int bit = 0; bit < layout.encoding.bits - 8; ++bit) {
      const int at = layout.high_planes + (bit * layout.parts + part) * kPlaneBytes + 2 * lane;
      const LaneWords plane =
          bit < layout.high_bits ? LoadLaneShorts(strip + at) : Iq1TopPlane(layout, strip, panel);
      SPILLWAY_UNROLL
      for (int i = 0; i < 8; ++i) {
        const Words by_bytes = plane[i % 2] | plane[i % 2] >> 4 << 16;
        highs[i / 2][i % 2] |= (by_bytes >> (i / 2) & 0x01010101U) << bit;
      }
    }
    SPILLWAY_NO_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int chunk = i / 2;
      const auto low =
          Load<Words>(strip + ((chunk * layout.parts + part) * 32 + lane + i % 2 * kLanes) * 4);
      const Words high = highs[chunk][i % 2];
      const WordsPair pairs = {JoinBytes(low, high), OddBytes(low) | (high & 0xFF00FF00U)};
      SPILLWAY_UNROLL
      for (int row = 0; row < 4; ++row) {
        codes[chunk][part][row][i % 2] = pairs[row % 2] >> (row / 2 * 16) & 0xFFFFU;
      }
    }
  }
}

// A chunk's sign words, with the bits that parity implies filled in.
inline LaneWords ReadGridSigns(const BlockStrip& layout, const std::byte* strip, int panel,
                               int chunk) {
  const std::byte* words = strip + layout.signs + panel * sizeof(LaneWords);
  if (layout.encoding.sign_bits() == 8) return Load<LaneWords>(words + chunk * 128);
  LaneWords signs;
  SPILLWAY_UNROLL
  for (int i = 0; i < 2; ++i) {
    const auto stored = [&](int of) { return Load<Words>(words + of * 128 + i * sizeof(Words)); };
    Words known;
    if (chunk < 3) {
      known = stored(chunk) & ~kParityMask;
    } else {
      known = LoadShorts(strip + layout.signs + 3 * 128 + (2 * panel + i) * sizeof(Shorts)) << 16 |
              (stored(0) & kParityMask) << 1 | (stored(1) & kParityMask) << 8 |
              (stored(2) & kParityMask) << 9;
    }
    Words parity = known ^ known >> 16;
    parity ^= parity >> 8;
    signs[i] = known | ((parity ^ parity >> 1) & kParityMask);
  }
  return signs;
}

// [chunk][lane][rows 0 and 8, or 16 and 24], with a byte for each of the lane's eight inputs.
using GridIndices = std::array<std::array<uint64_t, size_t{2} * kPanelLanes>, 4>;

// Part has a byte for each input of an entry.
template <typename Part>
void LookUpGrid(const uint64_t* grid, const GridCodes& codes, GridIndices& __restrict indices) {
  constexpr int kParts = 8 / sizeof(Part);
  for (int chunk = 0; chunk < 4; ++chunk) {
    const auto* lane_codes = reinterpret_cast<const std::byte*>(&codes[chunk]);
    auto* target = reinterpret_cast<std::byte*>(&indices[chunk]);
    SPILLWAY_NO_UNROLL
    for (int lane = 0; lane < kPanelLanes; ++lane, lane_codes += 4, target += 16) {
      SPILLWAY_UNROLL
      for (int i = 0; i < 2 * kParts; ++i) {
        const std::byte* pair = lane_codes + (i % kParts * 4 + i / kParts * 2) * sizeof(LaneWords);
        Part bytes = Load<Part>(grid + Load<uint32_t>(pair)) |
                     Load<Part>(grid + Load<uint32_t>(pair + sizeof(LaneWords))) << 4;
        asm("" : "+r"(bytes));  // Stops GCC from gathering vectors, which is slower.
        Store(bytes, target + i * sizeof(Part));
      }
    }
  }
}

inline void TransposeGrid(const BlockStrip& layout, const std::byte* strip, int panel,
                          RunBytes& __restrict run) {
  const uint64_t* grid = GridBytes(layout.encoding.codes);
  GridCodes codes;
  ReadGridCodes(layout, strip, panel, codes);
  GridIndices indices;
  layout.parts == 1 ? LookUpGrid<uint64_t>(grid, codes, indices)
                    : LookUpGrid<uint32_t>(grid, codes, indices);
  SPILLWAY_NO_UNROLL
  for (int chunk = 0; chunk < 4; ++chunk) {
    PanelLines lines;
    SPILLWAY_UNROLL
    for (int i = 0; i < kBlockDots; ++i) lines[i] = Load<Words>(&indices[chunk][i * kLanes / 2]);
    if (layout.encoding.sign_bits() > 0) {
      const LaneWords words = ReadGridSigns(layout, strip, panel, chunk);
      const PanelLines signs = LoadRepeated<4>(words.data());
      SPILLWAY_UNROLL
      for (int i = 0; i < kBlockDots; ++i) {
        // This brings the word's two rows to bits 7 and 5.
        const Words own = signs[i] << (WordNumbers() / 2 * 4 + WordNumbers() % 2);
        lines[i] |= (own >> 4 & 0x08080808U) | (own << 2 & 0x80808080U);
      }
    }
    ForEachQuad<2>(lines.data(), [&](int quad, Words first, Words second) {
      run[chunk * kBlockDots + 2 * quad] = first;
      run[chunk * kBlockDots + 2 * quad + 1] = second;
    });
  }
}

}  // namespace spillway::SPILLWAY_TARGET
