#include "engine/quantize/pipeline/channel_scaling.h"

#include <cmath>

#include "engine/quantize/pipeline/host_weights.h"

namespace spillway {
namespace {

std::vector<float> Quotients(const Tensor& tensor, std::span<const float> divisors) {
  std::vector<float> values = tensor.Floats();
  for (size_t i = 0; i < values.size(); ++i) values[i] /= divisors[i];
  return values;
}

// The stored quotients are rounded, so `factors` become what the norm was truly divided by.
void DivideNorm(StoredNorm& norm, std::vector<float>& factors, DType dtype) {
  const Tensor old = norm.weight.value();
  const std::vector<float> before = old.Floats();
  std::vector<float> after = TensorOf(Quotients(old, factors), old.shape, dtype).Floats();
  for (size_t i = 0; i < factors.size(); ++i) {
    if (after[i] == 0) after[i] = before[i];
    factors[i] = before[i] == 0 ? 1 : before[i] / after[i];
  }
  norm.weight = TensorOf(after, old.shape, dtype);
  if (norm.bias) norm.bias = TensorOf(Quotients(*norm.bias, factors), old.shape, dtype);
}

}  // namespace

absl::StatusOr<std::vector<float>> ChannelScaler::ScaleNorm(StoredNorm& norm,
                                                            std::span<StoredLinear* const> readers,
                                                            InputStatistics& inputs) const {
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<float> factors, Search(readers, inputs, {}));
  DivideNorm(norm, factors, plan.format.model_type);
  SPILLWAY_RETURN_IF_ERROR(inputs.DivideInputs(factors));
  return factors;
}

void ChannelScaler::ScaleInputs(StoredMatrix& matrix, const std::vector<float>& factors) const {
  Scale(matrix, {}, factors);
}

absl::Status ChannelScaler::ScaleInner(const StoredBlock& block, InputStatistics& inner) const {
  if (block.feeder == nullptr) return absl::OkStatus();
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<float> factors,
                            Search({&block.writer, 1}, inner, block.feeder_outputs));
  StoredLinear& feeder = *block.feeder;
  std::vector<float> divisors(feeder.matrix.outputs, 1);
  for (size_t i = 0; i < factors.size(); ++i) divisors[block.feeder_outputs[i]] = factors[i];
  if (feeder.bias) {
    feeder.bias =
        TensorOf(Quotients(*feeder.bias, divisors), feeder.bias->shape, plan.format.model_type);
  }
  for (float& divisor : divisors) divisor = 1 / divisor;
  Scale(feeder.matrix, std::move(divisors), {});
  ScaleInputs(block.writer->matrix, factors);
  return inner.DivideInputs(factors);
}

absl::StatusOr<std::vector<float>> ChannelScaler::Search(std::span<StoredLinear* const> readers,
                                                         const InputStatistics& inputs,
                                                         std::span<const int> ties) const {
  std::vector<Unquantized> packed;
  for (const StoredLinear* reader : readers) {
    const std::optional<Precision> precision = plan.PrecisionOf(*reader);
    if (!precision) continue;
    SPILLWAY_ASSIGN_OR_RETURN(DenseMatrix matrix, ReadDense(reader->matrix, pool));
    packed.push_back({std::move(matrix), *precision, RulesOf(plan.format)});
  }
  if (packed.empty()) return std::vector<float>(inputs.width(), 1);
  return SearchAwqScales(device, packed, inputs, ties);
}

// Lazily, since the experts of one layer may not fit in memory together.
void ChannelScaler::Scale(StoredMatrix& matrix, std::vector<float> by_output,
                          std::vector<float> by_input) const {
  matrix.read = [before = matrix, by_output = std::move(by_output), by_input = std::move(by_input),
                 &pool = pool]() -> absl::StatusOr<Matrix> {
    SPILLWAY_ASSIGN_OR_RETURN(const DenseMatrix dense, ReadDense(before, pool));
    return Matrix(Scaled(dense, by_output, by_input, pool));
  };
}

}  // namespace spillway
