#pragma once

// Which layout a card gives a matrix. It needs no CUDA, so that any build can plan for a card.

#include <numeric>

#include "kernels/api/matrix.h"
#include "kernels/api/tiled_matrix.h"

namespace spillway::cuda {

inline constexpr TileEncoding kDenseEncoding = {16, kChunkInputs};

inline bool IsOneGroup(const QuantizedMatrix& matrix) { return matrix.group_size >= matrix.inputs; }

inline bool FitsTiles(const Matrix& matrix) {
  if (InputsOf(matrix) % 8 != 0) return false;  // rows of input are copied 16 bytes at a time
  const auto* quantized = std::get_if<QuantizedMatrix>(&matrix);
  if (quantized == nullptr) return true;
  const int group = quantized->group_size;
  if (quantized->axis == GroupAxis::kInputs)
    return IsOneGroup(*quantized) || group % kStepInputs == 0;
  return group % 16 == 0 && quantized->outputs % (2 * group) == 0;
}

inline TileEncoding EncodingOf(const QuantizedMatrix& matrix) {
  const int bits = matrix.bits <= 4 ? matrix.bits : 8;
  if (matrix.axis == GroupAxis::kOutputs) return {bits, kStepInputs, matrix.group_size};
  // A scale set serves the longest run of inputs that stays inside one group and one strip.
  return {bits, std::gcd(TiledMatrix{.encoding = {bits}}.strip_inputs(),
                         IsOneGroup(matrix) ? 0 : matrix.group_size)};
}

// What a card would take for a matrix without an input order. `shape` needs no values, codes or
// scales.
inline size_t MatrixBytes(const Matrix& shape) {
  if (const auto* blocks = std::get_if<BlockMatrix>(&shape))
    return TiledMatrix{nullptr, blocks->outputs, blocks->inputs, TileEncodingOf(blocks->encoding)}
        .bytes();
  const auto* quantized = std::get_if<QuantizedMatrix>(&shape);
  if (FitsTiles(shape)) {
    return TiledMatrix{.outputs = OutputsOf(shape),
                       .inputs = InputsOf(shape),
                       .encoding = quantized == nullptr ? kDenseEncoding : EncodingOf(*quantized)}
        .bytes();
  }
  const size_t outputs = OutputsOf(shape);
  const size_t inputs = InputsOf(shape);
  if (quantized == nullptr) return outputs * inputs * sizeof(uint16_t);
  const size_t scales =
      quantized->groups() * (quantized->axis == GroupAxis::kInputs ? outputs : inputs);
  return quantized->code_rows() * outputs * sizeof(uint32_t) + 2 * scales * sizeof(float);
}

}  // namespace spillway::cuda
