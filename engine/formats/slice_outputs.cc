#include "engine/formats/slice_outputs.h"

#include <algorithm>

#include "kernels/api/status.h"

namespace spillway {

Matrix SliceOutputs(const Matrix& matrix, int first, int count) {
  if (const auto* dense = std::get_if<DenseMatrix>(&matrix)) {
    const size_t offset = static_cast<size_t>(first) * dense->inputs * SizeOf(dense->dtype);
    DenseMatrix slice = *dense;
    slice.outputs = count;
    slice.values = {dense->values, static_cast<const std::byte*>(dense->values.get()) + offset};
    return slice;
  }
  const auto& whole = std::get<QuantizedMatrix>(matrix);
  SPILLWAY_CHECK(whole.axis == GroupAxis::kInputs);
  const auto copy_columns = [&](const auto* source, size_t rows, auto* target) {
    for (size_t row = 0; row < rows; ++row) {
      std::copy_n(source + row * whole.outputs + first, count, target + row * count);
    }
  };
  const size_t code_rows = whole.code_rows();
  const size_t groups = whole.groups();
  const std::shared_ptr<uint32_t> codes = AllocateShared<uint32_t>(code_rows * count);
  QuantizedMatrix slice{.outputs = count,
                        .inputs = whole.inputs,
                        .bits = whole.bits,
                        .group_size = whole.group_size,
                        .codes = codes,
                        .scales = std::vector<float>(groups * count),
                        .zeros = std::vector<float>(groups * count),
                        .input_order = whole.input_order};
  copy_columns(whole.codes.get(), code_rows, codes.get());
  copy_columns(whole.scales.data(), groups, slice.scales.data());
  copy_columns(whole.zeros.data(), groups, slice.zeros.data());
  return slice;
}

}  // namespace spillway
