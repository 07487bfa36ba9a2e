#pragma once

#include "kernels/cpu/simd/experts/output_group_matmul.h"
#include "kernels/cpu/simd/experts/small_group_matmul.h"
#include "kernels/cpu/simd/experts/streamed_tiles.h"
#include "kernels/cpu/simd/experts/tile_inputs.h"
#include "kernels/cpu/simd/experts/tile_outputs.h"

namespace spillway::SPILLWAY_TARGET {

// Takes as many of the remaining rows as a kernel exists for, and returns their number.
template <typename Kernel, int kRows = kMaxPassRows, int kEveryCountUpTo = 2>
int MultiplyPass(const TilePass& pass, int tile) {
  if constexpr (kRows > 1) {
    constexpr int kFewer = kRows > kEveryCountUpTo ? kRows / 2 : kRows - 1;
    if (pass.matmul.rows - pass.first_row < kRows)
      return MultiplyPass<Kernel, kFewer, kEveryCountUpTo>(pass, tile);
  }
  std::array<TileSums, kRows> sums{};
  Kernel::template Multiply<kRows>(pass, sums.data());
  for (int row = 0; row < kRows; ++row) {
    StoreTileRow<Kernel::kLaneStep, Kernel::kVectorStep>(pass.matmul, tile, pass.first_row + row,
                                                         sums[row]);
  }
  return kRows;
}

using PassFunction = int (*)(const TilePass& pass, int tile);

inline PassFunction PassFor(const TileEncoding& encoding) {
  const bool bytes = encoding.bits == 8;
  if (encoding.bits == 16) return MultiplyPass<DenseTiles, kMaxPassRows, 4>;
  if (encoding.output_group != 0) {
    return bytes ? MultiplyPass<OutputGroupTiles<8>> : MultiplyPass<OutputGroupTiles<4>>;
  }
  if (encoding.set_inputs == kStepInputs) {
    return bytes ? MultiplyPass<SmallGroupTiles<8>> : MultiplyPass<SmallGroupTiles<4>>;
  }
  if (encoding.bits < 4) return MultiplyPass<CodeTiles<4, true>>;
  return bytes ? MultiplyPass<CodeTiles<8>, kMaxPassRows, 4>
               : MultiplyPass<CodeTiles<4>, kMaxPassRows, 4>;
}

template <typename Kernel>
void MultiplyOneRow(const TiledMatMul& matmul, Interval tiles) {
  const std::byte* end = matmul.strips + matmul.matrix.offset(tiles.end, 0);
  ForEachStreams(tiles, 1, [&](Streams streams) {
    // The caller has prefetched the start of the first stream only.
    for (int stream = 1; streams.first == tiles.begin && stream < streams.count; ++stream) {
      const std::byte* start = matmul.strips + matmul.matrix.offset(streams[stream], 0);
      PrefetchTiles<kTilePrefetchBytes / kMaxStreams>(start, end, 0);
    }
    std::array<TileSums, kMaxStreams> sums{};
    Kernel::MultiplyRow(matmul, streams, end, sums.data());
    for (int stream = 0; stream < streams.count; ++stream) {
      StoreTileRow<Kernel::kLaneStep, Kernel::kVectorStep>(matmul, streams[stream], 0,
                                                           sums[stream]);
    }
  });
}

inline void MultiplyTiled(const TiledMatMul& matmul, Interval tiles) {
  const TiledMatrix& matrix = matmul.matrix;
  const TileEncoding& encoding = matrix.encoding;
  if (matmul.rows == 1 && tiles.end - tiles.begin > 1 && encoding.output_group == 0 &&
      encoding.set_inputs != kStepInputs) {
    if (encoding.bits == 4) return MultiplyOneRow<StreamedTiles<4>>(matmul, tiles);
    if (encoding.bits == 8) return MultiplyOneRow<StreamedTiles<8>>(matmul, tiles);
  }
  const auto multiply = PassFor(encoding);
  const size_t tile_bytes = matrix.tile_bytes();
  for (int tile = tiles.begin; tile < tiles.end; ++tile) {
    TilePass pass = {matmul, matmul.strips + tile * tile_bytes,
                     matmul.strips + tiles.end * tile_bytes};
    if (matrix.encoding.output_group != 0) {
      pass.scales = matmul.strips + matrix.scales_offset(tile, 0);
      pass.scales_end = matmul.strips + matrix.scales_offset(tiles.end, 0);
    }
    while (pass.first_row < matmul.rows) pass.first_row += multiply(pass, tile);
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
    AddWeighted(op.shared + start, 1 / (1 + std::exp(-op.SharedGate(row))), op.width, residual);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
