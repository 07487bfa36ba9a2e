#pragma once

#include "kernels/cuda/matmul/layouts.h"

namespace spillway::cuda {

// `place` counts inputs in the order of their groups.
__device__ inline int InputAt(const PlainMatrix& matrix, int place) {
  return matrix.input_order == nullptr ? place : matrix.input_order[place];
}

__device__ inline uint32_t CodeOf(const PlainMatrix& matrix, int input, int output) {
  const int first_bit = input * matrix.bits;
  const int shift = first_bit % 32;
  const uint32_t* word =
      matrix.codes + static_cast<size_t>(first_bit / 32) * matrix.outputs + output;
  uint32_t field = word[0] >> shift;
  if (shift + matrix.bits > 32) field |= word[matrix.outputs] << (32 - shift);
  return field & ((1U << matrix.bits) - 1);
}

// The index of the scale and zero.
__device__ inline size_t GroupOf(const PlainMatrix& matrix, int place, int output) {
  if (matrix.axis == GroupAxis::kInputs) {
    return static_cast<size_t>(place / matrix.group_size) * matrix.outputs + output;
  }
  const int groups = CeilDiv(matrix.outputs, matrix.group_size);
  return static_cast<size_t>(output % groups) * matrix.inputs + place;
}

}  // namespace spillway::cuda
