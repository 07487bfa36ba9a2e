#pragma once

// A kernel like those of tile_matmul.h, for scale sets of 16 inputs.

#include "kernels/cpu/simd/experts/tile_matmul.h"

namespace spillway::SPILLWAY_TARGET {

// A set is a piece of 8-bit codes, or half of the words of a piece of narrower
// ones.
template <int kBits>
struct SmallGroupTiles : CodeTiles<kBits> {
  using Base = CodeTiles<kBits>;
  static constexpr int kStripInputs = 512 / kBits;

  template <int kRows, int kHalf>
  [[gnu::always_inline]] static void AddSet(const std::byte* chunk, const std::byte* sets,
                                            const TiledMatrix& matrix, const RoundedChunk* inputs,
                                            TileSums* sums) {
    for (int panel = 0; panel < kTilePanels; ++panel) {
      const std::byte* lines = chunk + panel * kPanelLines * kLineBytes;
      typename Base::template Dots<kRows> dots{};
      if constexpr (kBits == 8) {
        Base::template AddPiece<kRows>(lines + kHalf * kPieceBytes, inputs, kHalf * kStepInputs,
                                       dots);
      } else {
        for (int quad = 0; quad < 4; quad += kVectorQuads) {
          Base::template AddSquare<kRows>(LoadTransposed<2 * kHalf, 1>(lines + 16 * quad), inputs,
                                          kHalf * kStepInputs + 2 * quad, dots);
        }
      }
      Base::template AddScaled<kRows>(
          dots, sets + kHalf * kScaleSetBytes + panel * sizeof(FloatsPair), matrix.dtype,
          matrix.encoding.bits, inputs, kHalf, panel, sums);
    }
  }

  template <int kRows>
  [[gnu::noinline]] static void Multiply(const TilePass& pass, TileSums* __restrict sums) {
    const TiledMatrix matrix = pass.matmul.matrix;
    UnfoldedStrip unfolded;
    const std::byte* strip = pass.tile;
    const auto* inputs = static_cast<const RoundedChunk*>(pass.matmul.prepared) + pass.first_row;
    for (int left = matrix.inputs; left > 0; left -= kStripInputs) {
      const std::byte* chunk = FieldsOf(strip, pass, unfolded);
      const std::byte* sets = strip + matrix.code_bytes();
      for (int k = 0; k < std::min(left, kStripInputs); k += kChunkInputs) {
        PrefetchTiles<2 * kScaleSetBytes>(sets, pass.prefetch_end);
        if (matrix.encoding.bits == kBits)
          PrefetchTiles<Base::kChunkBytes>(chunk, pass.prefetch_end);
        AddSet<kRows, 0>(chunk, sets, matrix, inputs, sums);
        AddSet<kRows, 1>(chunk, sets, matrix, inputs, sums);
        chunk += Base::kChunkBytes;
        sets += 2 * kScaleSetBytes;
        inputs += pass.matmul.rows;
      }
      strip = sets;
    }
  }
};

}  // namespace spillway::SPILLWAY_TARGET
