#pragma once

// A kernel like those of tile_matmul.h, for groups that run across outputs. tile_loads.h defines
// lines.

#include "kernels/cpu/simd/experts/tile_matmul.h"

namespace spillway::SPILLWAY_TARGET {

// All codes of a line are in one group, so lines need no transposing:  the scales go into the
// inputs, and lanes are added up only at the end of the tile.
//
// A term is the fields at one bit position of a piece's words, and holds one input in each lane for
// two rows that are 8 apart. A lane's word also chooses between rows that are 16 apart.
template <int kBits>
struct OutputGroupTiles {
  static constexpr int kLaneStep = 16;
  static constexpr int kVectorStep = 8;
  static constexpr int kPieceTerms = 16 / kBits;
  static constexpr int kTerms = 4 * kPieceTerms;
  static constexpr int kLineParts = 4 / kVectorQuads;  // vectors in a line
  static constexpr int kSetsBytes = 32 / kBits * kScaleSetBytes;
  static constexpr uint32_t kFieldMask = (1U << kBits) - 1;

  template <int kRows>
  struct RowSums {
    std::array<std::array<FloatsPair, 8>, kRows> lines{};
    std::array<FloatsPair, kRows> offsets{};  // for each group
  };
  template <int kRows>
  using ScaledInputs = std::array<std::array<Floats, kRows>, kTerms>;

  // Term 2h + e has input e of each pair, among the inputs from 8h on where fields have 4 bits.
  static constexpr int TermShift(int term) { return term % 2 * 16 + term % kPieceTerms / 2 * 8; }

  // The scales (kKind 0) or offsets (2) of two terms, from one group's half of the strip's sets.
  template <int kKind>
  [[gnu::always_inline]] static FloatsPair LoadTermValues(const std::byte* sets, int term,
                                                          DType dtype) {
    const std::byte* set = sets + term / kPieceTerms * (8 / kBits) * kScaleSetBytes;
    const auto first = Load<Words>(set);
    if (kBits == 8) return WidenPairs(PickWords<kKind, 1>(first, first, kLaneSequence), dtype);
    const auto second = Load<Words>(set + kScaleSetBytes);
    return WidenPairs(term % 4 == 0 ? PickWords<kKind, 0>(first, second, kLaneSequence)
                                    : PickWords<kKind + 1, 0>(first, second, kLaneSequence),
                      dtype);
  }

  template <int kRows>
  [[gnu::always_inline]] static void ScaleInputs(const TiledMatMul& matmul, const std::byte* sets,
                                                 const SpreadChunk* inputs, int group, int part,
                                                 ScaledInputs<kRows>& scaled,
                                                 RowSums<kRows>& sums) {
    const DType dtype = matmul.matrix.dtype;
    const Floats lowest = Splat(static_cast<float>(-(1 << (matmul.matrix.encoding.bits - 1))));
    std::array<Floats, kRows> offset_sums{};
    SPILLWAY_PRAGMA(GCC unroll 2)
    for (int term = 0; term < kTerms; term += 2) {
      const FloatsPair scales = LoadTermValues<0>(sets, term, dtype);
      const FloatsPair offsets = LoadTermValues<2>(sets, term, dtype);
      const SpreadChunk* chunks = inputs + term / 4 * matmul.rows;
      SPILLWAY_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) {
        const Floats x = Load(&chunks[i / 2][(term % 4 + i % 2) * 16 + part * kLanes]);
        scaled[term + i % 2][i / 2] = x * scales[i % 2];
        offset_sums[i / 2] =
            MulAdd(MulAdd(scales[i % 2], lowest, offsets[i % 2]), x, offset_sums[i / 2]);
      }
    }
    SPILLWAY_UNROLL
    for (int row = 0; row < kRows; ++row) sums.offsets[row][group] += offset_sums[row];
  }

  // The second row's field stays where it is, so its sums are 2^kBits times too large.
  template <int kRows>
  [[gnu::always_inline]] static void AddLine(const std::byte* words,
                                             const ScaledInputs<kRows>& scaled, int line,
                                             RowSums<kRows>& sums) {
    constexpr int kChains = kRows == 1 ? 2 : 1;
    std::array<FloatsPair, size_t{kChains} * kRows> dots{};
    for (int piece = 0; piece < 4; ++piece, words += kPieceBytes) {
      SPILLWAY_UNROLL
      for (int term = 0; term < kPieceTerms; ++term) {
        const Words fields = Load<Words>(words) >> TermShift(term);
        const Floats first = ToFloat(As<Ints>(fields & kFieldMask));
        const Floats second = ToFloat(As<Ints>(fields & kFieldMask << kBits));
        SPILLWAY_UNROLL
        for (int row = 0; row < kRows; ++row) {
          const Floats x = scaled[piece * kPieceTerms + term][row];
          FloatsPair& dot = dots[row + term % kChains];
          dot = {MulAdd(first, x, dot[0]), MulAdd(second, x, dot[1])};
        }
      }
    }
    SPILLWAY_UNROLL
    for (int i = 0; i < 2 * kChains * kRows; ++i)
      sums.lines[i / 2 % kRows][line][i % 2] += dots[i / 2][i % 2];
  }

  [[gnu::always_inline]] static void PrefetchEighth(const TilePass& pass, const std::byte* codes,
                                                    const std::byte* sets, int eighth) {
    constexpr int kCodeBytes = kStripCodeBytes / 8;
    PrefetchTiles<kSetsBytes / 8>(sets + eighth * kSetsBytes / 8, pass.scales_end);
    if (pass.matmul.matrix.encoding.bits < kBits) return;
    PrefetchTiles<kCodeBytes>(codes + eighth * kCodeBytes, pass.prefetch_end);
  }

  [[gnu::noinline]] static void AddUpLanes(const std::array<FloatsPair, 8>& lines,
                                           const FloatsPair& offsets, TileSums& sums) {
    const Ints is_far = (LaneNumbers(kLaneSequence) & (kBits == 4 ? 1 : 2)) != 0;
    for (int line = 0; line < 8; ++line) {
      for (int i = 0; i < 2; ++i) {
        const float unit = i == 0 ? 1 : 1.0F / (1 << kBits);
        const Floats lanes = MulAdd(lines[line][i], Splat(unit), offsets[line % 2]);
        Floats& target = sums[line / kPanelLines][i];
        target[line % kPanelLines * 2] = SumOfLanes(is_far ? Floats{} : lanes);
        target[line % kPanelLines * 2 + 1] = SumOfLanes(is_far ? lanes : Floats{});
      }
    }
  }

  template <int kRows>
  [[gnu::noinline]] static void Multiply(const TilePass& pass, TileSums* __restrict results) {
    const TiledMatMul& matmul = pass.matmul;
    const TiledMatrix matrix = matmul.matrix;
    UnfoldedStrip unfolded;
    ScaledInputs<kRows> scaled;
    RowSums<kRows> sums;
    const auto* inputs = static_cast<const SpreadChunk*>(matmul.prepared) + pass.first_row;
    for (int strip = 0, strips = matrix.strips_per_tile(); strip < strips; ++strip) {
      const std::byte* codes = FieldsOf(pass.tile + strip * matrix.code_bytes(), pass, unfolded);
      const std::byte* sets = pass.scales + strip * kSetsBytes;
      for (int i = 0; i < 2 * kLineParts; ++i) {
        const int group = i / kLineParts;
        const int part = i % kLineParts;
        ScaleInputs<kRows>(matmul, sets + i * sizeof(Words), inputs, group, part, scaled, sums);
        for (int line = group; line < 8; line += 2) {
          // Prefetches are spread out, since a burst of them stalls the arithmetic.
          if (part == 0) PrefetchEighth(pass, codes, sets, line);
          AddLine<kRows>(codes + line * kLineBytes + part * sizeof(Words), scaled, line, sums);
        }
      }
      inputs += kTerms / 4 * matmul.rows;
    }
    for (int row = 0; row < kRows; ++row)
      AddUpLanes(sums.lines[row], sums.offsets[row], results[row]);
  }
};

}  // namespace spillway::SPILLWAY_TARGET
