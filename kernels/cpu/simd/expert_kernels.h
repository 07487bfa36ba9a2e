#pragma once

#include "kernels/cpu/simd/tile_inputs.h"
#include "kernels/cpu/simd/tile_products.h"

namespace spillway::SPILLWAY_TARGET {

// Half of the registers hold sums.
inline constexpr int kMostPassRows = kLanes / 2;

template <typename Kernel>
[[gnu::noinline]] void StoreTileRow(const TiledProduct& product, int tile, size_t row,
                                    const TileSums& sums) {
  std::array<float, kTileOutputs> y;
  SPILLWAY_UNROLL
  for (int panel = 0; panel < kTilePanels; ++panel) {
    const FloatsPair runs = {Evens(sums[panel][0], sums[panel][1]),
                             Odds(sums[panel][0], sums[panel][1])};
    SPILLWAY_UNROLL
    for (int i = 0; i < 4; ++i) {
      std::memcpy(&y[i / 2 * Kernel::kLaneStep + i % 2 * Kernel::kVectorStep + panel * kPanelLines],
                  reinterpret_cast<const float*>(&runs) + i * kPanelLines, sizeof(Floats) / 2);
    }
  }
  const size_t start = row * product.matrix.outputs + tile * kTileOutputs;
  if (!product.gated) {
    const int available = product.matrix.outputs - tile * kTileOutputs;
    for (int i = 0; i < kTileOutputs; i += kLanes) {
      StoreUpTo(Load(&y[i]), product.output + start + i, available - i);
    }
    return;
  }
  for (int i = 0; i < kTileOutputs; i += kPanelWidth) {
    const Floats low = Load(&y[i]);
    const Floats high = Load(&y[i + kLanes]);
    Store(Activate(product.activation, Evens(low, high)) * Odds(low, high),
          product.output + (start + i) / 2);
  }
}

// Takes as many of the remaining rows as a kernel exists for, and returns their number.
template <typename Kernel, int kRows>
int MultiplyPass(const TilePass& pass, int tile) {
  if constexpr (kRows > 1) {
    constexpr int kFewer = kRows > 4 ? 4 : kRows - 1;
    if (pass.product.rows - pass.first_row < kRows) return MultiplyPass<Kernel, kFewer>(pass, tile);
  }
  std::array<TileSums, kRows> sums{};
  Kernel::template Multiply<kRows>(pass, sums.data());
  for (int row = 0; row < kRows; ++row) {
    StoreTileRow<Kernel>(pass.product, tile, pass.first_row + row, sums[row]);
  }
  return kRows;
}

inline void MultiplyTiled(const TiledProduct& product, Interval tiles) {
  const TiledMatrix& matrix = product.matrix;
  const auto multiply = matrix.encoding.bits == 4   ? MultiplyPass<CodeTiles<4>, kMostPassRows>
                        : matrix.encoding.bits == 8 ? MultiplyPass<CodeTiles<8>, kMostPassRows>
                                                    : MultiplyPass<ValueTiles, kMostPassRows>;
  const size_t tile_bytes = matrix.offset(1, 0);
  for (int tile = tiles.begin; tile < tiles.end; ++tile) {
    TilePass pass = {product, product.strips + tile * tile_bytes,
                     product.strips + tiles.end * tile_bytes, 0};
    while (pass.first_row < product.rows) pass.first_row += multiply(pass, tile);
  }
}

inline void AddWeighted(const float* values, float weight, int count, float* sums) {
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    StoreUpTo(MulAdd(LoadUpTo(values + i, left), Splat(weight), LoadUpTo(sums + i, left)), sums + i,
              left);
  }
}

inline void CombineRow(const CombineOp& op, int row) {
  const size_t start = static_cast<size_t>(row) * op.width;
  float* residual = op.residual + start;
  for (int i = row * op.top_k; i < (row + 1) * op.top_k; ++i) {
    for (int slice = 0; slice < op.slices; ++slice) {
      if (op.skipped.contains(op.choices[i].expert * op.slices + slice)) continue;
      const size_t output = static_cast<size_t>(slice) * op.rows * op.top_k + op.places[i];
      AddWeighted(op.outputs + output * op.width, op.choices[i].weight, op.width, residual);
    }
  }
  if (op.extra != nullptr) AddWeighted(op.extra + start, 1, op.width, residual);
  if (op.shared != nullptr) {
    AddWeighted(op.shared + start, 1 / (1 + std::exp(-op.shared_gate[row])), op.width, residual);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
