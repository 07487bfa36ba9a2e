#include "kernels/api/matrix.h"

#include "base/sizes.h"

namespace spillway {

int QuantizedMatrix::groups() const {
  return CeilDiv(axis == GroupAxis::kInputs ? inputs : outputs, group_size);
}

int QuantizedMatrix::code_rows() const { return CeilDiv(inputs * bits, 32); }

uint32_t QuantizedMatrix::code(int input, int output) const {
  const int first_bit = input * bits;
  const int shift = first_bit % 32;
  const uint32_t* word = codes.get() + static_cast<size_t>(first_bit / 32) * outputs + output;
  uint32_t field = word[0] >> shift;
  if (shift + bits > 32) field |= word[outputs] << (32 - shift);
  return field & ((1U << bits) - 1);
}

int OutputsOf(const Matrix& matrix) {
  return std::visit([](const auto& held) { return held.outputs; }, matrix);
}

int InputsOf(const Matrix& matrix) {
  return std::visit([](const auto& held) { return held.inputs; }, matrix);
}

std::span<const int32_t> InputOrderOf(const Matrix& matrix) {
  const auto* quantized = std::get_if<QuantizedMatrix>(&matrix);
  return quantized == nullptr ? std::span<const int32_t>() : quantized->input_order;
}

void DecodeRow(const Matrix& matrix, int output, float* row) {
  if (const auto* dense = std::get_if<DenseMatrix>(&matrix)) {
    const size_t offset = static_cast<size_t>(output) * dense->inputs * SizeOf(dense->dtype);
    ToFloats(dense->dtype, static_cast<const std::byte*>(dense->values.get()) + offset,
             dense->inputs, row);
    return;
  }
  if (const auto* blocks = std::get_if<BlockMatrix>(&matrix)) {
    BlockRow fields(blocks->encoding, blocks->inputs);
    blocks->read_row(output, fields);
    return DecodeBlockRow(blocks->encoding, fields, {row, static_cast<size_t>(blocks->inputs)});
  }
  const auto& quantized = std::get<QuantizedMatrix>(matrix);
  for (int place = 0; place < quantized.inputs; ++place) {
    const int input = quantized.input_order.empty() ? place : quantized.input_order[place];
    const size_t group =
        quantized.axis == GroupAxis::kInputs
            ? static_cast<size_t>(place / quantized.group_size) * quantized.outputs + output
            : static_cast<size_t>(output % quantized.groups()) * quantized.inputs + input;
    row[input] = (static_cast<float>(quantized.code(input, output)) - quantized.zeros[group]) *
                 quantized.scales[group];
  }
}

}  // namespace spillway
