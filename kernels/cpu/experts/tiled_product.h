#pragma once

// What the plan for an ExpertsOp hands to the kernels.

#include <array>

#include "kernels/api/expert_ops.h"

namespace spillway {

// A job's inputs are rewritten as [chunk][row]: in integers for groups of inputs, else as floats.
struct RoundedChunk {
  std::array<int16_t, kChunkInputs> values;
  // Both are for a whole scale set, and only in its first chunk. Two sets of 16 share the scale.
  float scale;
  std::array<float, 2> sums;
};

using FloatChunk = std::array<float, kChunkInputs>;
// For groups across outputs: each input twice, in the lanes of the codes that it meets.
using SpreadChunk = std::array<float, 2 * kChunkInputs>;

constexpr size_t PreparedRowBytes(const TiledMatrix& matrix) {
  const size_t chunks = matrix.strips_per_tile() * matrix.strip_inputs() / kChunkInputs;
  if (matrix.encoding.output_group != 0) return chunks * sizeof(SpreadChunk);
  return chunks * (matrix.encoding.bits == 16 ? sizeof(FloatChunk) : sizeof(RoundedChunk));
}

// How far ahead of its reads a product asks for weights. The caller asks for the first ones.
inline constexpr size_t kTilePrefetchBytes = 4096;

// Into the second-level cache, which has more requests in flight. GCC drops calls that it does not
// inline at once, as having no effect.
[[gnu::always_inline]] inline void PrefetchTileLine(const std::byte* line) {
  __builtin_prefetch(line, 0, 2);
}

// A tiled matrix times a few rows.
struct TiledProduct {
  TiledMatrix matrix;  // for its shape
  const std::byte* strips = nullptr;
  int rows = 0;
  void* prepared = nullptr;  // PreparedRowBytes for each row
  // With `gated`, output[j] = activation(y[2j]) * y[2j + 1].
  bool gated = false;
  Activation activation = Activation::kNone;
  float* output = nullptr;  // rows without gaps
};

}  // namespace spillway
