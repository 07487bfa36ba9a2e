#pragma once

// Weights in host memory, in the one form that importers write and devices read.
// A matrix W maps `inputs` (K) values to `outputs` (N): y[n] = sum over k of W[n][k] * x[k].

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "kernels/api/blocks/block_matrix.h"
#include "kernels/api/dtype.h"

namespace spillway {

// Bulk data is shared so that it can alias a mapped checkpoint, and is aligned to its element.
struct DenseMatrix {
  int outputs = 0;
  int inputs = 0;
  DType dtype = DType::kF32;
  std::shared_ptr<const void> values;  // [outputs][inputs]
};

enum class GroupAxis : uint8_t { kInputs, kOutputs };

// W[n][k] = (code(k, n) - zero) * scale, with the zero and scale of the group that holds it.
struct QuantizedMatrix {
  int outputs = 0;
  int inputs = 0;
  int bits = 4;        // 1 to 8
  int group_size = 0;  // at least 1; the last group may be short
  GroupAxis axis = GroupAxis::kInputs;

  // [ceil(inputs * bits / 32)][outputs]. The words down a column are one bit stream, lowest bit
  // first, holding that output's codes in the original input order.
  std::shared_ptr<const uint32_t> codes;

  // kInputs: [groups][outputs]. kOutputs: [groups][inputs], and output n is in group n % groups.
  std::vector<float> scales;
  std::vector<float> zeros;

  // kInputs only. The inputs sorted by group: input_order[p] is in group p / group_size.
  // Empty when that is the original order.
  std::vector<int32_t> input_order;

  [[nodiscard]] int groups() const;
  [[nodiscard]] int code_rows() const;
  [[nodiscard]] uint32_t code(int input, int output) const;
};

using Matrix = std::variant<DenseMatrix, QuantizedMatrix, BlockMatrix>;

int OutputsOf(const Matrix& matrix);
int InputsOf(const Matrix& matrix);
std::span<const int32_t> InputOrderOf(const Matrix& matrix);

// Writes W[output][0..inputs), in the original input order.
void DecodeRow(const Matrix& matrix, int output, float* row);

// Uninitialised storage for `values` or `codes`.
template <typename T>
std::shared_ptr<T> AllocateShared(size_t count) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the only spelling that skips zero-filling.
  const auto storage = std::make_shared_for_overwrite<T[]>(count);
  return std::shared_ptr<T>(storage, storage.get());
}

}  // namespace spillway
