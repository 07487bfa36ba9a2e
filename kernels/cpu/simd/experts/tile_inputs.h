#pragma once

// Converts rows of input into the chunks that the kernels for a TiledMatrix read.

#include "kernels/cpu/simd/vector/vector_math.h"

namespace spillway::SPILLWAY_TARGET {

inline constexpr int kMaxSetInputs = 4 * kChunkInputs;

// Reads `count` inputs from `first` on, in the matrix's order, with zeros after the matrix's last.
inline void ReadTileInputs(const TiledMatrix& matrix, const void* source, DType dtype, int first,
                           int count, float* target) {
  const int present = std::clamp(matrix.inputs - first, 0, count);
  if (dtype == DType::kF32) {
    const auto* floats = static_cast<const float*>(source);
    for (int i = 0; i < count; i += kLanes) {
      Store(LoadOrdered(floats, matrix.gather, first + i, matrix.inputs), target + i);
    }
    return;
  }
  const auto* halves = static_cast<const uint16_t*>(source);
  std::array<uint16_t, kMaxSetInputs> gathered;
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
inline void RoundSet(const float* inputs, int count, int set_inputs, RoundedChunk* chunks,
                     int stride) {
  constexpr float kMaxValue = std::numeric_limits<int16_t>::max();
  // Compared as integers, so that NaN is the largest and reaches the result through the scale.
  Ints largest_bits{};
  for (int i = 0; i < count; i += kLanes) {
    largest_bits = Max(largest_bits, As<Ints>(Abs(Load(inputs + i))));
  }
  const auto largest = As<float>(MaxOfLanes(largest_bits));
  const Floats factor = Splat(largest > 1e-30F ? kMaxValue / largest : 0);
  chunks->scale = largest * (1 / kMaxValue);
  for (unsigned i = 0, set = 0; i < static_cast<unsigned>(count); ++set) {
    Floats sum{};
    for (const unsigned end = i + set_inputs; i < end; i += kLanes) {
      const Floats rounded = MulAdd(Load(inputs + i), factor, Splat(kRounder));
      StoreIntegers(As<Ints>(As<Words>(rounded) - As<uint32_t>(kRounder)),
                    &chunks[i / kChunkInputs * stride].values[i % kChunkInputs]);
      sum += rounded - kRounder;
    }
    chunks->sums[set] = SumOfLanes(sum) * chunks->scale;
  }
}

// Quad q has input 2q, from `right` in the lanes that have kRightBit set and else from `left`.
template <int kRightBit, int... kLane>
Floats SpreadOverQuads(const float* left, const float* right,
                       std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(Load(left), Load(right),
                                 (((kLane & kRightBit) != 0 ? kLanes : 0) + kLane / 4 * 2)...);
}

// Writes the four terms of OutputGroupTiles, and reads up to a vector beyond the chunk.
inline void SpreadInputs(const float* inputs, int field_bits, SpreadChunk& chunk) {
  for (int i = 0; i < std::ssize(chunk); i += kLanes) {
    const int term = i / 16;
    const float* first = inputs + term / 2 * 2 * field_bits + term % 2 + i % 16 / 2;
    Store(field_bits == 4 ? SpreadOverQuads<2>(first, first + 16, kLaneSequence)
                          : SpreadOverQuads<1>(first, first + 8, kLaneSequence),
          &chunk[i]);
  }
}

inline void PrepareTileRow(const TiledMatMul& matmul, int row, const void* source, DType dtype) {
  const TiledMatrix& matrix = matmul.matrix;
  const TileEncoding& encoding = matrix.encoding;
  const int step = encoding.bits == 16 ? kChunkInputs : std::max(kChunkInputs, encoding.set_inputs);
  const int end =
      encoding.output_group == 0 ? matrix.inputs : RoundUp(matrix.inputs, matrix.strip_inputs());
  std::array<float, kMaxSetInputs> inputs{};
  for (int first = 0; first < end; first += step) {
    const int index = first / kChunkInputs * matmul.rows + row;
    if (encoding.bits == 16) {
      FloatChunk& chunk = static_cast<FloatChunk*>(matmul.prepared)[index];
      ReadTileInputs(matrix, source, dtype, first, step, chunk.data());
      continue;
    }
    ReadTileInputs(matrix, source, dtype, first, step, inputs.data());
    if (encoding.output_group != 0) {
      SpreadInputs(inputs.data(), matrix.field_bits(),
                   static_cast<SpreadChunk*>(matmul.prepared)[index]);
    } else {
      RoundSet(inputs.data(), step, encoding.set_inputs,
               static_cast<RoundedChunk*>(matmul.prepared) + index, matmul.rows);
    }
  }
}

}  // namespace spillway::SPILLWAY_TARGET
