#pragma once

// Steps that several importers take on the way to the canonical matrix.

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "engine/checkpoint/tensor.h"
#include "kernels/api/matrix.h"

namespace spillway {

// Returns uninitialized words, from the pool if there is one.
std::shared_ptr<uint32_t> NewWords(BufferPool* pool, size_t count);

// Rows of a matrix, `stride` elements apart. `start` needs no alignment.
struct StridedRows {
  const void* start = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  size_t stride = 0;
};

// Transposes a band of rows at a time, so that both sides stay in the cache.
template <typename Element>
void TransposeRows(const StridedRows& source, Element* target, size_t target_stride) {
  constexpr size_t kBand = 64 / sizeof(Element);
  const auto [start, rows, columns, stride] = source;
  const auto* bytes = static_cast<const std::byte*>(start);
  for (size_t first_row = 0; first_row < rows; first_row += kBand) {
    const size_t end_row = std::min(first_row + kBand, rows);
    for (size_t column = 0; column < columns; ++column) {
      for (size_t row = first_row; row < end_row; ++row) {
        std::memcpy(target + column * target_stride + row,
                    bytes + (row * stride + column) * sizeof(Element), sizeof(Element));
      }
    }
  }
}

// The canonical codes, from an I32 tensor that has one bit stream in each row.
std::shared_ptr<const uint32_t> CodesFromRowStreams(const Tensor& packed, BufferPool* pool);

// The first `groups` columns of values stored [outputs][any], as [groups][outputs].
std::vector<float> ByGroup(const std::vector<float>& by_output, size_t outputs, size_t groups);

// Field `index` of a bit stream whose words are `stride` apart, lowest bit first.
inline uint32_t FieldOfStream(const uint32_t* words, size_t stride, int bits, size_t index) {
  const size_t word = index * bits / 32;
  const size_t shift = index * bits % 32;
  uint32_t field = words[word * stride] >> shift;
  if (shift + bits > 32) field |= words[(word + 1) * stride] << (32 - shift);
  return field & ((1U << bits) - 1);
}

// The group that each input belongs to. `input_order` is as in QuantizedMatrix.
std::vector<int32_t> GroupOfEachInput(int inputs, int group_size,
                                      std::span<const int32_t> input_order);
std::vector<int32_t> GroupOfEachInput(const QuantizedMatrix& matrix);

}  // namespace spillway
