#pragma once

// The matmul for a TiledMatrix in a block format, which is how experts and grids are stored.

#include "kernels/cpu/simd/blocks/grid_panels.h"
#include "kernels/cpu/simd/blocks/round_runs.h"
#include "kernels/cpu/simd/blocks/run_multiplier.h"
#include "kernels/cpu/simd/experts/tile_inputs.h"
#include "kernels/cpu/simd/experts/tile_outputs.h"

namespace spillway::SPILLWAY_TARGET {

inline void PrepareStripRow(const TiledMatMul& matmul, int row, const void* source, DType dtype) {
  const TiledMatrix& matrix = matmul.matrix;
  const BlockPlan plan = PlanForStrips(matrix.encoding.block.encoding);
  const size_t run_bytes = RoundedRunBytes(plan.input_bits);
  std::byte* target = static_cast<std::byte*>(matmul.prepared) + row * run_bytes;
  RunFloats inputs{};
  for (int first = 0; first < matrix.inputs; first += plan.run_inputs) {
    ReadTileInputs(matrix, source, dtype, first, plan.run_inputs, inputs.data());
    RoundRun(plan, inputs, plan.run_inputs, target);
    target += matmul.rows * run_bytes;
  }
}

using TransposeFunction = void (*)(const BlockStrip&, const std::byte*, int, RunBytes&);

inline TransposeFunction TransposerOf(const BlockEncoding& encoding) {
  static constexpr std::array<TransposeFunction, 8> kByBits = {
      TransposeCodes<1>, TransposeCodes<2>, TransposeCodes<3>, TransposeCodes<4>,
      TransposeCodes<5>, TransposeCodes<6>, TransposeCodes<7>, TransposeBytes};
  if (encoding.is_grid()) return TransposeGrid;
  if (encoding.is_table() && encoding.codes != CodeKind::kE2M1) return TransposeCodes<4, true>;
  return kByBits[encoding.bits - 1];
}

// Kernels that need no transposed copy of the codes, or null.
inline const RunKernels* StripKernelsOf(const BlockPlan& plan, int groups, int rows) {
  if (plan.form != CodeForm::kIntegers || plan.encoding.bits != 4 || plan.span != 32)
    return nullptr;
  const RunKernels* kernels = HeaderShapeOf(plan, groups) == kQ4KHeader
                                  ? &kRunKernels<StripNibbles, 16, 32, kIntegerTileRows, Q4KScales>
                                  : &kRunKernels<StripNibbles, 16, 32, 2>;
  return kernels->Suits(rows) ? kernels : nullptr;
}

// The matmul has at most kMaxBandRows rows.
inline void MultiplyStrips(const TiledMatMul& matmul, Interval tiles) {
  const TiledMatrix& matrix = matmul.matrix;
  const BlockStrip& layout = matrix.encoding.block;
  const BlockPlan plan = PlanForStrips(layout.encoding);
  const TransposeFunction transpose = TransposerOf(layout.encoding);
  const int rows = matmul.rows;
  const size_t rounded_bytes = rows * RoundedRunBytes(plan.input_bits);
  const size_t tile_bytes = matrix.tile_bytes();
  const std::byte* end = matmul.strips + tiles.end * tile_bytes;
  const RunKernels* in_place = StripKernelsOf(plan, layout.groups, rows);
  RunMultiplier multiplier(plan, rows, layout.groups,
                           in_place != nullptr ? in_place : DirectKernelsOf(plan, layout.groups));
  multiplier.SetPrefetchBytes(layout.bytes / kTilePanels);
  alignas(kCacheLineBytes) RunBytes codes;
  RunHeader header;
  ForEachStreams(tiles, rows, [&](Streams streams) {
    const int ahead = std::max<int>(layout.bytes, kTilePrefetchBytes / streams.count);
    std::array<FloatsPair, size_t{kTilePanels} * kMaxBandRows> sums;  // [stream][panel][row]
    std::fill_n(sums.begin(), streams.count * kTilePanels * rows, FloatsPair{});
    const std::byte* first_strip = matmul.strips + streams.first * tile_bytes;
    const auto* rounded = static_cast<const std::byte*>(matmul.prepared);
    for (int left = matrix.inputs; left > 0; left -= layout.inputs) {
      for (int stream = 0; stream < streams.count; ++stream) {
        const std::byte* strip = first_strip + stream * streams.step * tile_bytes;
        // What follows `end` is another thread's, and reading it twice would waste bandwidth.
        multiplier.PrefetchFrom(end - strip > ahead ? strip + ahead : strip);
        for (int panel = 0; panel < kTilePanels; ++panel) {
          TransposeHeader(layout, strip, panel, header);
          if (in_place == nullptr) transpose(layout, strip, panel, codes);
          multiplier.Add(
              reinterpret_cast<const std::byte*>(header.data()), layout.groups,
              in_place != nullptr ? strip + layout.four_bit_plane + panel * sizeof(PanelLines)
                                  : reinterpret_cast<const std::byte*>(codes.data()),
              std::min(left, layout.inputs), rounded, &sums[(stream * kTilePanels + panel) * rows]);
        }
      }
      first_strip += layout.bytes;
      rounded += rounded_bytes;
    }
    for (int stream = 0; stream < streams.count; ++stream) {
      for (int row = 0; row < rows; ++row) {
        TileSums tile;
        for (int panel = 0; panel < kTilePanels; ++panel) {
          tile[panel] = sums[(stream * kTilePanels + panel) * rows + row];
        }
        StoreTileRow<16, 8>(matmul, streams[stream], row, tile);
      }
    }
  });
}

}  // namespace spillway::SPILLWAY_TARGET
