#include "engine/formats/matrix_edits.h"

#include <algorithm>
#include <utility>

#include "engine/formats/repacking.h"

namespace spillway {
namespace {

template <typename Element>
void CopyColumns(const StridedRows& source, Element* target) {
  for (size_t row = 0; row < source.rows; ++row) {
    std::copy_n(static_cast<const Element*>(source.start) + row * source.stride, source.columns,
                target + row * source.columns);
  }
}

std::vector<float> SliceGroupValues(const QuantizedMatrix& whole, const std::vector<float>& values,
                                    int first, const QuantizedMatrix& slice) {
  const size_t groups = slice.groups();
  if (whole.axis == GroupAxis::kInputs) {
    std::vector<float> part(groups * slice.outputs);
    CopyColumns({&values[first], groups, part.size() / groups, values.size() / groups},
                part.data());
    return part;
  }
  const size_t inputs = whole.inputs;
  std::vector<float> part(groups * inputs);
  for (size_t group = 0; group < groups; ++group) {
    std::copy_n(&values[(first + group) % whole.groups() * inputs], inputs, &part[group * inputs]);
  }
  return part;
}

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

Matrix SliceOutputs(const Matrix& matrix, int first, int count) {
  if (const auto* dense = std::get_if<DenseMatrix>(&matrix)) {
    const size_t offset = static_cast<size_t>(first) * dense->inputs * SizeOf(dense->dtype);
    DenseMatrix slice = *dense;
    slice.outputs = count;
    slice.values = {dense->values, static_cast<const std::byte*>(dense->values.get()) + offset};
    return slice;
  }
  if (const auto* blocks = std::get_if<BlockMatrix>(&matrix)) {
    return BlockMatrix{
        count, blocks->inputs, blocks->encoding,
        [first, read = blocks->read_row](int output, BlockRow& row) { read(first + output, row); }};
  }
  const auto& whole = std::get<QuantizedMatrix>(matrix);
  const size_t code_rows = whole.code_rows();
  const std::shared_ptr<uint32_t> codes = AllocateShared<uint32_t>(code_rows * count);
  CopyColumns({whole.codes.get() + first, code_rows, static_cast<size_t>(count),
               static_cast<size_t>(whole.outputs)},
              codes.get());
  QuantizedMatrix slice{.outputs = count,
                        .inputs = whole.inputs,
                        .bits = whole.bits,
                        .group_size = whole.group_size,
                        .axis = whole.axis,
                        .codes = codes,
                        .input_order = whole.input_order};
  if (whole.axis == GroupAxis::kOutputs) {
    // Unless the slice has an equal share of each group, its outputs each become one.
    slice.group_size = count % whole.groups() == 0 ? count / whole.groups() : 1;
  }
  slice.scales = SliceGroupValues(whole, whole.scales, first, slice);
  slice.zeros = SliceGroupValues(whole, whole.zeros, first, slice);
  return slice;
}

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
