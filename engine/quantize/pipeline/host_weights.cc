#include "engine/quantize/pipeline/host_weights.h"

#include <algorithm>
#include <cmath>

#include "engine/quantize/output/packing.h"

namespace spillway {
namespace {

// `adjust(output, row)` may change each row once it is decoded.
DenseMatrix DecodedToFloats(const Matrix& matrix, ThreadPool& pool, const auto& adjust) {
  const int outputs = OutputsOf(matrix);
  const size_t inputs = InputsOf(matrix);
  const std::shared_ptr<float> values = AllocateShared<float>(outputs * inputs);
  pool.ForEachRow(outputs, InputsOf(matrix), [&](int output) {
    const std::span row(values.get() + output * inputs, inputs);
    DecodeRow(matrix, output, row.data());
    adjust(output, row);
  });
  return {outputs, InputsOf(matrix), DType::kF32, values};
}

}  // namespace

absl::StatusOr<DenseMatrix> ReadDense(const StoredMatrix& stored, ThreadPool& pool) {
  SPILLWAY_ASSIGN_OR_RETURN(Matrix matrix, stored.read());
  if (auto* dense = std::get_if<DenseMatrix>(&matrix)) return std::move(*dense);
  return DecodedToFloats(matrix, pool, [](int, std::span<float>) {});
}

void ReplaceMatrix(StoredMatrix& stored, Matrix matrix) {
  stored.read = [held = std::make_shared<const Matrix>(std::move(matrix))] {
    return absl::StatusOr<Matrix>(*held);
  };
}

DenseMatrix Scaled(const DenseMatrix& matrix, std::span<const float> by_output,
                   std::span<const float> by_input, ThreadPool& pool) {
  return DecodedToFloats(matrix, pool, [&](int output, std::span<float> row) {
    for (size_t input = 0; input < by_input.size(); ++input) row[input] *= by_input[input];
    if (by_output.empty()) return;
    for (float& weight : row) weight *= by_output[output];
  });
}

Tensor TensorOf(std::span<const float> values, TensorShape shape, DType dtype) {
  const auto overflows = [](float value) { return std::abs(value) > kMaxHalf; };
  if (dtype == DType::kF16 && std::ranges::any_of(values, overflows)) dtype = DType::kF32;
  return RoundedTensor(dtype, std::move(shape), values);
}

Tensor TensorOf(const DenseMatrix& matrix, bool transposed, DType dtype) {
  const size_t outputs = matrix.outputs;
  const size_t inputs = matrix.inputs;
  std::vector<float> values(outputs * inputs);
  ToFloats(matrix.dtype, matrix.values.get(), values.size(), values.data());
  if (!transposed) return TensorOf(values, {matrix.outputs, matrix.inputs}, dtype);
  std::vector<float> by_input(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    by_input[i % inputs * outputs + i / inputs] = values[i];
  return TensorOf(by_input, {matrix.inputs, matrix.outputs}, dtype);
}

}  // namespace spillway
