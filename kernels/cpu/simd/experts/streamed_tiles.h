#pragma once

// CodeTiles for one row and several tiles, which are read a piece at a time in turn.

#include "kernels/cpu/simd/experts/tile_matmul.h"
#include "kernels/cpu/simd/matmul/streams.h"

namespace spillway::SPILLWAY_TARGET {

template <int kBits>
struct StreamedTiles : CodeTiles<kBits> {
  using Base = CodeTiles<kBits>;
  using RowDots = typename Base::template Dots<1>;
  using TileDots = std::array<RowDots, kTilePanels>;
  static constexpr int kChunkPieces = kBits / 4;

  // Piece `index` of a scale set, whose inputs start at `inputs`.
  [[gnu::always_inline]] static void AddWholePiece(const std::byte* piece, int index,
                                                   const RoundedChunk* inputs, TileDots& dots) {
    for (int panel = 0; panel < kTilePanels; ++panel) {
      RowDots held{};
      if (index > 0) held = dots[panel];
      Base::template AddPiece<1>(piece + panel * kPanelLines * kLineBytes,
                                 inputs + index / kChunkPieces, index % kChunkPieces * 16, held);
      dots[panel] = held;
    }
  }

  // `sums` has an entry for each tile.
  [[gnu::noinline]] static void MultiplyRow(const TiledMatMul& matmul, Streams tiles,
                                            const std::byte* prefetch_end,
                                            TileSums* __restrict sums) {
    const TiledMatrix matrix = matmul.matrix;
    const int set_chunks = matrix.encoding.set_inputs / kChunkInputs;
    const int strip_sets = 512 / kBits / matrix.encoding.set_inputs;
    const size_t step = matrix.offset(tiles.step, 0);
    const int ahead = static_cast<int>(kTilePrefetchBytes) / tiles.count;
    const std::byte* strip = matmul.strips + matrix.offset(tiles.first, 0);
    const auto* inputs = static_cast<const RoundedChunk*>(matmul.prepared);
    std::array<TileDots, kMaxStreams> dots;
    for (int left = matrix.inputs, set = 0; left > 0; left -= set_chunks * kChunkInputs) {
      const std::byte* piece = strip + set * set_chunks * Base::kChunkBytes;
      for (int i = 0; i < set_chunks * kChunkPieces; ++i, piece += kPieceBytes) {
        SPILLWAY_NO_UNROLL
        for (int stream = 0; stream < tiles.count; ++stream) {
          PrefetchTiles<kPieceBytes>(piece + stream * step, prefetch_end, ahead);
          AddWholePiece(piece + stream * step, i, inputs, dots[stream]);
        }
      }
      const std::byte* scales = strip + kStripCodeBytes + set * kScaleSetBytes;
      SPILLWAY_NO_UNROLL
      for (int stream = 0; stream < tiles.count; ++stream) {
        const std::byte* words = scales + stream * step;
        PrefetchTiles<kScaleSetBytes>(words, prefetch_end, ahead);
        for (int panel = 0; panel < kTilePanels; ++panel) {
          Base::template AddScaled<1>(dots[stream][panel], words + panel * sizeof(FloatsPair),
                                      matrix.dtype, kBits, inputs, 0, panel, sums + stream);
        }
      }
      inputs += set_chunks;
      if (++set == strip_sets) {
        set = 0;
        strip = scales + kScaleSetBytes;
      }
    }
  }
};

}  // namespace spillway::SPILLWAY_TARGET
