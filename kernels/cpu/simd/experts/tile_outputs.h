#pragma once

// Writes the sums of a tile as outputs of a TiledMatMul.

#include "kernels/cpu/simd/experts/tile_matmul.h"

namespace spillway::SPILLWAY_TARGET {

inline Floats GatePairs(Activation activation, const float* pairs) {
  const Floats low = Load(pairs);
  const Floats high = Load(pairs + kLanes);
  return Activate(activation, Evens(low, high)) * Odds(low, high);
}

// Where groups run across outputs, a tile's pairs of rows are one output of each group apart.
inline void ScatterTileRow(const TiledMatMul& matmul, int tile, size_t row,
                           const std::array<float, kTileOutputs>& y) {
  const TiledMatrix& matrix = matmul.matrix;
  const size_t groups = matrix.outputs / matrix.encoding.output_group;
  const size_t start = row * matrix.outputs + matrix.OutputOf(tile * kTileOutputs);
  for (int i = 0; !matmul.gated && i < kTileOutputs; i += 2) {
    std::memcpy(matmul.output + start + i / 2 * groups, &y[i], 2 * sizeof(float));
  }
  for (int i = 0; matmul.gated && i < kTileOutputs; i += kPanelWidth) {
    const Floats hidden = GatePairs(matmul.activation, &y[i]);
    for (int lane = 0; lane < kLanes; ++lane) {
      matmul.output[(start + (i / 2 + lane) * groups) / 2] = hidden[lane];
    }
  }
}

template <int kLaneStep, int kVectorStep>
[[gnu::noinline]] void StoreTileRow(const TiledMatMul& matmul, int tile, size_t row,
                                    const TileSums& sums) {
  std::array<float, kTileOutputs> y;
  SPILLWAY_UNROLL
  for (int panel = 0; panel < kTilePanels; ++panel) {
    const FloatsPair runs = {Evens(sums[panel][0], sums[panel][1]),
                             Odds(sums[panel][0], sums[panel][1])};
    SPILLWAY_UNROLL
    for (int i = 0; i < 4; ++i) {
      std::memcpy(&y[i / 2 * kLaneStep + i % 2 * kVectorStep + panel * kPanelLines],
                  reinterpret_cast<const float*>(&runs) + i * kPanelLines, sizeof(Floats) / 2);
    }
  }
  if (matmul.matrix.encoding.output_group != 0) return ScatterTileRow(matmul, tile, row, y);
  const size_t start = row * matmul.matrix.outputs + tile * kTileOutputs;
  if (matmul.output_has_gates) {
    for (int i = 0; i < kTileOutputs; i += kLanes) {
      float* hidden = matmul.output + start + i;
      Store(Activate(matmul.activation, Load(hidden)) * Load(&y[i]), hidden);
    }
    return;
  }
  if (!matmul.gated) {
    const int available = matmul.matrix.outputs - tile * kTileOutputs;
    for (int i = 0; i < kTileOutputs; i += kLanes) {
      StoreUpTo(Load(&y[i]), matmul.output + start + i, available - i);
    }
    return;
  }
  for (int i = 0; i < kTileOutputs; i += kPanelWidth) {
    Store(GatePairs(matmul.activation, &y[i]), matmul.output + (start + i) / 2);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
