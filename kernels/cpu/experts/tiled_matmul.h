#pragma once

// The arguments of the SIMD kernels that multiply by a TiledMatrix, which is the layout of experts.

#include <array>

#include "kernels/api/expert_ops.h"
#include "kernels/cpu/blocks/block_plan.h"

namespace spillway {

// A job's inputs are rewritten as [chunk][row]: in integers for groups of inputs, else as floats.
struct RoundedChunk {
  std::array<int16_t, kChunkInputs> values;
  // Both are for a whole scale set, and only in its first chunk. Two sets of 16 share the scale.
  float scale;
  std::array<float, 2> sums;
};

using FloatChunk = std::array<float, kChunkInputs>;
// For groups across outputs: each input twice, in the lanes of the codes that it is multiplied by.
using SpreadChunk = std::array<float, 2 * kChunkInputs>;

constexpr size_t PreparedRowBytes(const TiledMatrix& matrix) {
  if (matrix.encoding.is_block()) {
    return matrix.strips_per_tile() *
           RoundedRunBytes(WideInputBits(matrix.encoding.block.encoding));
  }
  const size_t chunks = matrix.strips_per_tile() * matrix.strip_inputs() / kChunkInputs;
  if (matrix.encoding.output_group != 0) return chunks * sizeof(SpreadChunk);
  return chunks * (matrix.encoding.bits == 16 ? sizeof(FloatChunk) : sizeof(RoundedChunk));
}

// The distance at which a matmul prefetches its weights. The caller prefetches the first ones.
inline constexpr size_t kTilePrefetchBytes = 4096;

// Prefetches into L2, which allows more requests in flight than L1. It must be inlined, or GCC
// drops the call as having no effect.
[[gnu::always_inline]] inline void PrefetchTileLine(const std::byte* line) {
  __builtin_prefetch(line, 0, 2);
}

// A tiled matrix times a few rows.
struct TiledMatMul {
  TiledMatrix matrix;  // for its shape
  const std::byte* strips = nullptr;
  int rows = 0;
  void* prepared = nullptr;  // PreparedRowBytes for each row
  // With `gated`, output[j] = activation(y[2j]) * y[2j + 1].
  bool gated = false;
  Activation activation = Activation::kNone;
  float* output = nullptr;  // rows without gaps
  // With this, output[j] = activation(output[j]) * y[j]. Groups must run along the inputs.
  bool output_has_gates = false;
};

}  // namespace spillway
