#pragma once

// What the plan for an ExpertsOp hands to the kernels.

#include <array>

#include "kernels/api/expert_ops.h"

namespace spillway {

// A job's inputs are rewritten as [chunk][row]: in integers for codes, else as they are.
struct RoundedChunk {
  std::array<int16_t, kChunkInputs> values;
  // Both are for a whole scale set, and only in its first chunk.
  float scale;
  float sum;
};

using FloatChunk = std::array<float, kChunkInputs>;

constexpr size_t PreparedRowBytes(const TiledMatrix& matrix) {
  const size_t chunks = matrix.strips_per_tile() * matrix.strip_inputs() / kChunkInputs;
  return chunks * (matrix.encoding.bits == 16 ? sizeof(FloatChunk) : sizeof(RoundedChunk));
}

// How far ahead of its reads a product asks for weights. The caller asks for the first ones.
inline constexpr size_t kTilePrefetchBytes = 4096;

// Into the second-level cache, which has more requests in flight. GCC drops calls that it does not
// inline at once, as having no effect.
[[gnu::always_inline]] inline void PrefetchTileLine(const std::byte* line) {
  __builtin_prefetch(line, 0, 2);
}

// One of a record's matrices times a job's rows.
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
