#include "engine/formats/gguf/stored_order.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "base/sizes.h"
#include "engine/formats/stored_matrix.h"

namespace spillway {
namespace {

// Each element of `stored` and `original` stands for `indices` indices of the axis.
template <typename Element>
void RestoreRuns(const StoredOrder& order, int length, int indices, const Element* stored,
                 Element* original) {
  for (int index = 0; index < length; index += order.run) {
    std::copy_n(stored + order.StoredIndex(index) / indices, order.run / indices,
                original + index / indices);
  }
}

DenseMatrix RestoreDense(DenseMatrix matrix, const MatrixOrder& stored) {
  const size_t width = SizeOf(matrix.dtype);
  const size_t row_bytes = matrix.inputs * width;
  const auto values = AllocateShared<float>(CeilDiv(matrix.outputs * row_bytes, sizeof(float)));
  const auto* source = static_cast<const std::byte*>(matrix.values.get());
  const StoredOrder& order = stored.order;
  for (int output = 0; output < matrix.outputs; ++output) {
    std::byte* target = reinterpret_cast<std::byte*>(values.get()) + output * row_bytes;
    if (stored.axis == MatrixAxis::kOutputs) {
      std::memcpy(target, source + order.StoredIndex(output) * row_bytes, row_bytes);
      continue;
    }
    for (int input = 0; input < matrix.inputs; input += order.run) {
      std::memcpy(target + input * width,
                  source + output * row_bytes + order.StoredIndex(input) * width,
                  order.run * width);
    }
  }
  matrix.values = values;
  return matrix;
}

BlockMatrix RestoreBlockOutputs(BlockMatrix matrix, const StoredOrder& order) {
  std::vector<int32_t> picks(matrix.outputs);
  for (int output = 0; output < matrix.outputs; ++output) picks[output] = order.StoredIndex(output);
  return SelectBlockRows({std::move(matrix)}, std::move(picks));
}

BlockMatrix RestoreBlockInputs(BlockMatrix matrix, const StoredOrder& order) {
  matrix.read_row = [read = std::move(matrix.read_row), encoding = matrix.encoding,
                     inputs = matrix.inputs, order](int output, BlockRow& row) {
    read(output, row);
    const auto restore = [&](auto& fields, int indices) {
      if (!fields.empty())
        RestoreRuns(order, inputs, indices, std::vector(fields).data(), fields.data());
    };
    restore(row.codes, 1);
    restore(row.grid_codes, encoding.code_inputs());
    restore(row.signs, kSignRunInputs);
    restore(row.scales, encoding.group_inputs);
    restore(row.mins, encoding.group_inputs);
    restore(row.super_scales, kSuperInputs);
    restore(row.super_mins, kSuperInputs);
  };
  return matrix;
}

DenseMatrix WidenToHalves(const Matrix& matrix) {
  const int outputs = OutputsOf(matrix);
  std::vector<float> row(InputsOf(matrix));
  const std::shared_ptr<uint16_t> values = AllocateShared<uint16_t>(outputs * row.size());
  for (int output = 0; output < outputs; ++output) {
    DecodeRow(matrix, output, row.data());
    FromFloats(row.data(), row.size(), DType::kF16, values.get() + output * row.size());
  }
  return {.outputs = outputs, .inputs = InputsOf(matrix), .dtype = DType::kF16, .values = values};
}

}  // namespace

StoredMatrix InOriginalOrder(StoredMatrix matrix, const MatrixOrder& stored) {
  if (stored.order.is_original() || !matrix.read) return matrix;
  bool widen = false;
  if (const auto& block = matrix.format.block; block && stored.axis == MatrixAxis::kInputs) {
    widen =
        stored.order.run % (block->has_super_scales() ? kSuperInputs : block->group_inputs) != 0;
  }
  if (widen) matrix.format = {.name = "float16, widened from " + matrix.format.name};
  matrix.read = [read = std::move(matrix.read), stored, widen]() -> absl::StatusOr<Matrix> {
    SPILLWAY_ASSIGN_OR_RETURN(Matrix found, read());
    if (widen) found = WidenToHalves(found);
    if (const auto* dense = std::get_if<DenseMatrix>(&found)) {
      return Matrix(RestoreDense(*dense, stored));
    }
    auto& blocks = std::get<BlockMatrix>(found);
    return Matrix(stored.axis == MatrixAxis::kOutputs
                      ? RestoreBlockOutputs(std::move(blocks), stored.order)
                      : RestoreBlockInputs(std::move(blocks), stored.order));
  };
  return matrix;
}

}  // namespace spillway
