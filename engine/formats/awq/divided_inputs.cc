#include "engine/formats/awq/divided_inputs.h"

#include <algorithm>
#include <utility>

namespace spillway {
namespace {

DenseMatrix DivideInputs(const Matrix& matrix, const std::vector<float>& divisors) {
  const int outputs = OutputsOf(matrix);
  const size_t inputs = divisors.size();
  const std::shared_ptr<uint16_t> values = AllocateShared<uint16_t>(outputs * inputs);
  std::vector<float> row(inputs);
  for (int output = 0; output < outputs; ++output) {
    DecodeRow(matrix, output, row.data());
    for (size_t input = 0; input < inputs; ++input) row[input] /= divisors[input];
    FromFloats(row.data(), inputs, DType::kF16, values.get() + output * inputs);
  }
  return {.outputs = outputs, .inputs = InputsOf(matrix), .dtype = DType::kF16, .values = values};
}

}  // namespace

StoredMatrix WithInputsDivided(StoredMatrix matrix, const Tensor& divisors) {
  if (std::ranges::all_of(divisors.Floats(), [](float value) { return value == 1; })) return matrix;
  matrix.format = {.name = "float16, widened for AWQ's scaled activation"};
  matrix.read = [read = std::move(matrix.read), divisors]() -> absl::StatusOr<Matrix> {
    SPILLWAY_ASSIGN_OR_RETURN(const Matrix stored, read());
    return Matrix(DivideInputs(stored, divisors.Floats()));
  };
  return matrix;
}

}  // namespace spillway
