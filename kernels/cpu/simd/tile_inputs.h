#pragma once

// Rewrites a job's rows for a product with tiles.

#include "kernels/cpu/simd/vector_math.h"

namespace spillway::SPILLWAY_TARGET {

inline constexpr int kMostSetInputs = 4 * kChunkInputs;

// `count` inputs from place `first` on, with zeros after the matrix's last.
inline void ReadTileInputs(const TiledMatrix& matrix, const void* source, DType dtype, int first,
                           int count, float* target) {
  const int present = std::min(count, matrix.inputs - first);
  if (dtype == DType::kF32) {
    const float* floats = static_cast<const float*>(source) + first;
    for (int i = 0; i < count; i += kLanes) Store(LoadUpTo(floats + i, present - i), target + i);
    return;
  }
  const auto* halves = static_cast<const uint16_t*>(source);
  std::array<uint16_t, kMostSetInputs> gathered;
  if (matrix.gather == nullptr && present == count) {
    halves += first;
  } else {
    for (int i = 0; i < present; ++i) {
      gathered[i] = halves[matrix.gather == nullptr ? first + i : matrix.gather[first + i]];
    }
    for (int i = present; i < count; ++i) gathered[i] = 0;
    halves = gathered.data();
  }
  for (int i = 0; i < count; i += kLanes) Store(LoadHalves(halves + i), target + i);
}

// One scale serves a whole set, so that its products add up in integers.
inline void RoundSet(const float* inputs, int count, RoundedChunk* chunks, int stride) {
  constexpr float kLargestValue = std::numeric_limits<int16_t>::max();
  // Compared as integers, so that NaN is the largest and reaches the result through the scale.
  Ints largest_bits{};
  for (int i = 0; i < count; i += kLanes) {
    largest_bits = Max(largest_bits, As<Ints>(Abs(Load(inputs + i))));
  }
  const auto largest = As<float>(MaxOfLanes(largest_bits));
  const Floats factor = Splat(largest > 1e-30F ? kLargestValue / largest : 0);
  Floats sum{};
  for (unsigned i = 0; i < static_cast<unsigned>(count); i += kLanes) {
    const Floats rounded = MulAdd(Load(inputs + i), factor, Splat(kRounder));
    StoreIntegers(As<Ints>(As<Words>(rounded) - As<uint32_t>(kRounder)),
                  &chunks[i / kChunkInputs * stride].values[i % kChunkInputs]);
    sum += rounded - kRounder;
  }
  chunks->scale = largest * (1 / kLargestValue);
  chunks->sum = SumOfLanes(sum) * chunks->scale;
}

inline void PrepareTileRow(const TiledProduct& product, int row, const void* source, DType dtype) {
  const TiledMatrix& matrix = product.matrix;
  const int step = matrix.encoding.bits == 16 ? kChunkInputs : matrix.encoding.set_inputs;
  for (int first = 0; first < matrix.inputs; first += step) {
    const int index = first / kChunkInputs * product.rows + row;
    if (matrix.encoding.bits == 16) {
      FloatChunk& chunk = static_cast<FloatChunk*>(product.prepared)[index];
      ReadTileInputs(matrix, source, dtype, first, step, chunk.data());
      continue;
    }
    std::array<float, kMostSetInputs> inputs;
    ReadTileInputs(matrix, source, dtype, first, step, inputs.data());
    RoundSet(inputs.data(), step, static_cast<RoundedChunk*>(product.prepared) + index,
             product.rows);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
