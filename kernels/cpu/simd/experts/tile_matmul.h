#pragma once

// Kernels that multiply one tile of a TiledMatrix by a few rows. Each kernel adds to a pair of
// vectors for each row and panel, where lane [v][j] of vector i is output v + j * kLaneStep + i *
// kVectorStep of the panel.

#include "kernels/cpu/simd/experts/tile_loads.h"

namespace spillway::SPILLWAY_TARGET {

// Half of the registers hold sums.
inline constexpr int kMaxPassRows = kLanes / 2;

using TileSums = std::array<FloatsPair, kTilePanels>;

struct TilePass {
  const TiledMatMul& matmul;
  const std::byte* tile;
  const std::byte* prefetch_end;
  // Only for groups across outputs, whose scales are stored apart from the codes.
  const std::byte* scales = nullptr;
  const std::byte* scales_end = nullptr;
  int first_row = 0;
};

// Returns a strip's codes in fields of 4 or 8 bits, unfolding narrower ones into `buffer`.
[[gnu::always_inline]] inline const std::byte* FieldsOf(const std::byte* strip,
                                                        const TilePass& pass,
                                                        UnfoldedStrip& buffer) {
  const int bits = pass.matmul.matrix.encoding.bits;
  return bits < 4 ? UnfoldStrip(strip, bits, pass.prefetch_end, buffer) : strip;
}

// For codes in fields of kBits, whose scale sets cover whole chunks.
template <int kBits, bool kFolded = false>
struct CodeTiles {
  static constexpr int kLaneStep = 16;
  static constexpr int kVectorStep = 8;
  static constexpr int kChunkBytes = kBits / 4 * kPieceBytes;
  using Halves = uint16_t __attribute__((vector_size(4 * kLanes)));

  // With few rows, more accumulators hide the latency of the dot products.
  template <int kRows>
  static constexpr int kSums = kRows <= 2 ? 4 : 2;
  template <int kRows>
  using Dots = std::array<std::array<CodeDots<16>, kSums<kRows>>, kRows>;

  template <int kRows>
  [[gnu::always_inline]] static void AddPair(Words first, Words second, const RoundedChunk* inputs,
                                             int input, int chain, Dots<kRows>& dots) {
    SPILLWAY_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Words adjacent = Load<uint32_t>(&inputs[row].values[input]) - Words{};
      dots[row][2 * chain % kSums<kRows>].Add(first, adjacent);
      dots[row][2 * chain % kSums<kRows> + 1].Add(second, adjacent);
    }
  }

  // A byte of 4-bit codes is multiplied whole, and its low code's share is taken off later.
  template <int kRows>
  [[gnu::always_inline]] static void AddSquare(const QuadSquare& square, const RoundedChunk* inputs,
                                               int input, Dots<kRows>& dots) {
    SPILLWAY_UNROLL
    for (int quad = 0; quad < kVectorQuads; ++quad) {
      const Words low = square[quad] & 0x00FF00FFU;
      const auto high = As<Words>(As<Halves>(square[quad]) >> 8);
      if constexpr (kBits == 4) {
        AddPair<kRows>(square[quad] & 0x000F000FU, low, inputs, input + 2 * quad, 0, dots);
        AddPair<kRows>(high & 0x000F000FU, high, inputs, input + 2 * quad + 8, 1, dots);
      } else {
        AddPair<kRows>(low, high, inputs, input + 2 * quad, quad % 2, dots);
      }
    }
  }

  template <int kRows>
  [[gnu::always_inline]] static void AddPiece(const std::byte* lines, const RoundedChunk* inputs,
                                              int first_input, Dots<kRows>& dots) {
    constexpr int kStep = kBits == 4 ? 1 : 2;
    for (int quad = 0; quad < 4; quad += kVectorQuads) {
      const int input = first_input + 2 * quad;
      AddSquare<kRows>(LoadTransposed<0, kStep>(lines + 16 * quad), inputs, input, dots);
      AddSquare<kRows>(LoadTransposed<3 - kStep, kStep>(lines + 16 * quad), inputs,
                       input + 64 / kBits, dots);
    }
  }

  template <int kRows>
  [[gnu::always_inline]] static void AddScaled(const Dots<kRows>& dots, const std::byte* words,
                                               DType dtype, int bits, const RoundedChunk* inputs,
                                               int half, int panel, TileSums* sums) {
    const auto middle = static_cast<float>(1 << (bits - 1));
    const Floats low = Load(words);
    const Floats high = Load(words + sizeof(Floats));
    SPILLWAY_UNROLL
    for (int i = 0; i < 2; ++i) {
      const FloatsPair set =
          WidenPairs(As<Words>(i == 0 ? Evens(low, high) : Odds(low, high)), dtype);
      const Floats offsets = MulAdd(set[0], Splat(-middle), set[1]);
      const bool is_whole_byte = kBits == 4 && i == 1;
      const Floats scales = is_whole_byte ? set[0] * (1.0F / 16) : set[0];
      SPILLWAY_UNROLL
      for (int row = 0; row < kRows; ++row) {
        Ints total{};
        SPILLWAY_UNROLL
        for (int chain = 0; chain < kSums<kRows>; chain += 2) {
          total += dots[row][chain + i].Total();
          if (is_whole_byte) total -= dots[row][chain].Total();
        }
        Floats& sum = sums[row][panel][i];
        sum = MulAdd(ToFloat(total), scales * inputs[row].scale,
                     MulAdd(offsets, Splat(inputs[row].sums[half]), sum));
      }
    }
  }

  template <int kRows>
  [[gnu::noinline]] static void Multiply(const TilePass& pass, TileSums* __restrict sums) {
    const TiledMatrix matrix = pass.matmul.matrix;
    const int bits = kFolded ? matrix.encoding.bits : kBits;
    const int code_bytes = kFolded ? matrix.code_bytes() : kStripCodeBytes;
    const int stride = pass.matmul.rows;
    const int set_chunks = matrix.encoding.set_inputs / kChunkInputs;
    const int strip_sets = 512 / kBits / matrix.encoding.set_inputs;
    UnfoldedStrip unfolded;
    const std::byte* strip = pass.tile;
    const auto* inputs = static_cast<const RoundedChunk*>(pass.matmul.prepared) + pass.first_row;
    for (int left = matrix.inputs, set = 0; left > 0; left -= set_chunks * kChunkInputs) {
      if (kFolded && set == 0) UnfoldStrip(strip, bits, pass.prefetch_end, unfolded);
      const std::byte* codes = kFolded ? unfolded.codes.data() : strip;
      const std::byte* scales = strip + code_bytes + set * kScaleSetBytes;
      PrefetchTiles<kScaleSetBytes>(scales, pass.prefetch_end);
      for (int panel = 0; panel < kTilePanels; ++panel) {
        const std::byte* lines =
            codes + set * set_chunks * kChunkBytes + panel * kPanelLines * kLineBytes;
        Dots<kRows> dots{};
        for (int i = 0; i < set_chunks * kBits / 4; ++i, lines += kPieceBytes) {
          if (!kFolded) PrefetchTiles<kPanelLines * kLineBytes>(lines, pass.prefetch_end);
          AddPiece<kRows>(lines, inputs + i / (kBits / 4) * stride, i % (kBits / 4) * 16, dots);
        }
        AddScaled<kRows>(dots, scales + panel * sizeof(FloatsPair), matrix.dtype, bits, inputs, 0,
                         panel, sums);
      }
      inputs += set_chunks * stride;
      if (++set == strip_sets) {
        set = 0;
        strip = scales + kScaleSetBytes;
      }
    }
  }
};

// For dense 16-bit weights.
struct DenseTiles {
  static constexpr int kLaneStep = 8;
  static constexpr int kVectorStep = 16;

  template <int kRows>
  [[gnu::always_inline]] static void AddSquare(const QuadSquare& square, DType dtype,
                                               const FloatChunk* inputs, int input,
                                               std::array<FloatsPair, kRows>& dots) {
    SPILLWAY_UNROLL
    for (int quad = 0; quad < kVectorQuads; ++quad) {
      const FloatsPair weights = WidenPairs(square[quad], dtype);
      SPILLWAY_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) {
        Floats& dot = dots[i / 2][i % 2];
        dot = MulAdd(weights[i % 2], Splat(inputs[i / 2][input + 2 * quad + i % 2]), dot);
      }
    }
  }

  // Two pieces of a strip share their outputs.
  template <int kRows>
  [[gnu::always_inline]] static void AddPieces(const std::byte* lines, const TilePass& pass,
                                               const FloatChunk* inputs,
                                               std::array<FloatsPair, kRows>& dots) {
    const DType dtype = pass.matmul.matrix.dtype;
    for (int first = 0; first < kChunkInputs; first += 16, lines += 2 * kPieceBytes) {
      PrefetchTiles<kPanelLines * kLineBytes>(lines, pass.prefetch_end);
      for (int quad = 0; quad < 4; quad += kVectorQuads) {
        const int input = first + 2 * quad;
        AddSquare<kRows>(LoadTransposed<0, 1>(lines + 16 * quad), dtype, inputs, input, dots);
        AddSquare<kRows>(LoadTransposed<2, 1>(lines + 16 * quad), dtype, inputs, input + 8, dots);
      }
    }
  }

  template <int kRows>
  [[gnu::noinline]] static void Multiply(const TilePass& pass, TileSums* __restrict sums) {
    const std::byte* strip = pass.tile;
    const auto* inputs = static_cast<const FloatChunk*>(pass.matmul.prepared) + pass.first_row;
    for (int left = pass.matmul.matrix.inputs; left > 0; left -= kChunkInputs) {
      for (int part = 0; part < 2 * kTilePanels; ++part) {
        std::array<FloatsPair, kRows> dots{};
        AddPieces<kRows>(strip + part * kPanelLines * kLineBytes, pass, inputs, dots);
        SPILLWAY_UNROLL
        for (int row = 0; row < kRows; ++row) {
          sums[row][part % kTilePanels][part / kTilePanels] += dots[row][0] + dots[row][1];
        }
      }
      strip += kStripCodeBytes;
      inputs += pass.matmul.rows;
    }
  }
};

}  // namespace spillway::SPILLWAY_TARGET
