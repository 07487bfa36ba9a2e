#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/reference/reference_ops.h"
#include "kernels/reference/scalar_math.h"

namespace spillway::reference {
namespace {

const DecodedMatrix& Decoded(const DeviceMatrix* matrix) {
  return dynamic_cast<const DecodedMatrix&>(*matrix);
}

void ApplyEpilogue(const MatMulOp& op, int row, std::span<const double> y) {
  const size_t width = op.epilogue == Epilogue::kGate ? y.size() / 2 : y.size();
  for (size_t n = 0; n < width; ++n) {
    if (op.epilogue == Epilogue::kStore) {
      StoreElement(op.output, row, n, Activate(op.activation, y[n]));
    } else if (op.epilogue == Epilogue::kAccumulate) {
      StoreElement(op.output, row, n, LoadElement(op.output, row, n) + y[n]);
    } else {
      StoreElement(op.output, row, n, Activate(op.activation, y[2 * n]) * y[2 * n + 1]);
    }
  }
}

}  // namespace

DecodedMatrix::DecodedMatrix(const Matrix& matrix, const UploadOptions& options)
    : DeviceMatrix(OutputsOf(matrix), InputsOf(matrix), DType::kF32) {
  const std::span<const int32_t> order = InputOrderOf(matrix);
  const bool reorder = options.input_is_ordered && !order.empty();
  std::vector<float> decoded(inputs());
  weights_.reserve(decoded.size() * outputs());
  for (int output = 0; output < outputs(); ++output) {
    DecodeRow(matrix, output, decoded.data());
    for (int k = 0; k < inputs(); ++k) weights_.push_back(decoded[reorder ? order[k] : k]);
  }
}

std::span<const float> DecodedMatrix::row(int output) const {
  SPILLWAY_CHECK(output >= 0 && output < outputs());
  return std::span(weights_).subspan(static_cast<size_t>(output) * inputs(), inputs());
}

void Embed(const EmbedOp& op) {
  for (size_t row = 0; std::cmp_less(row, op.rows); ++row) {
    const int32_t entry = op.tokens[row];
    const auto embedding = Decoded(op.table).row(entry < 0 ? op.slot_tokens[~entry] : entry);
    float* output = op.output + row * embedding.size();
    for (size_t i = 0; i < embedding.size(); ++i) output[i] = op.scale * embedding[i];
    if (op.position_table == nullptr) continue;
    const auto position = Decoded(op.position_table).row(op.positions[row]);
    for (size_t i = 0; i < position.size(); ++i) output[i] += position[i];
  }
}

void Norm(const NormOp& op) {
  for (int row = 0; row < op.rows; ++row) {
    const size_t source = op.source_rows == nullptr ? row : op.source_rows[row];
    const std::vector<double> x(op.input + source * op.width, op.input + (source + 1) * op.width);
    const double mean =
        op.kind == NormKind::kLayer ? std::accumulate(x.begin(), x.end(), 0.0) / op.width : 0;
    double variance = 0;
    for (const double value : x) variance += (value - mean) * (value - mean) / op.width;
    for (int place = 0; place < op.width; ++place) {
      const int i = op.output_order == nullptr ? place : op.output_order[place];
      const double scaled = (x[i] - mean) / std::sqrt(variance + op.epsilon) * op.weight[i];
      StoreElement(op.output, row, place, scaled + (op.bias == nullptr ? 0 : op.bias[i]));
    }
  }
}

void MatMul(const MatMulOp& op) {
  const DecodedMatrix& matrix = Decoded(op.matrix);
  std::vector<float> x(matrix.inputs());
  std::vector<double> y(matrix.outputs());
  for (int row = 0; row < op.rows; ++row) {
    ToFloats(op.input.dtype, ElementOf(op.input, row, 0), x.size(), x.data());
    for (int n = 0; n < matrix.outputs(); ++n) {
      y[n] = Dot(matrix.row(n), x.data()) + (op.bias == nullptr ? 0 : op.bias[n]);
    }
    ApplyEpilogue(op, row, y);
  }
}

void Gate(const GateOp& op) {
  for (int row = 0; row < op.rows; ++row) {
    const float* gate = op.gate_and_up + static_cast<size_t>(row) * 2 * op.width;
    for (int i = 0; i < op.width; ++i) {
      StoreElement(op.output, row, i, Activate(op.activation, gate[i]) * gate[op.width + i]);
    }
  }
}

}  // namespace spillway::reference
