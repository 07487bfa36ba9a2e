#include "engine/quantize/pipeline/channel_scaling.h"

#include "engine/quantize/pipeline/host_weights.h"

namespace spillway {
namespace {

std::vector<float> Quotients(const Tensor& tensor, std::span<const float> divisors) {
  std::vector<float> values = tensor.Floats();
  for (size_t i = 0; i < values.size(); ++i) values[i] /= divisors[i];
  return values;
}

// The stored quotients are rounded, so `factors` is updated to what the norm was really divided by.
void DivideNorm(StoredVector& norm, std::vector<float>& factors, DType dtype) {
  const Tensor old = norm.weight.value();
  const std::vector<float> before = old.Floats();
  std::vector<float> after(before.size());
  for (size_t i = 0; i < after.size(); ++i)
    after[i] = (before[i] + norm.centre) / factors[i] - norm.centre;
  after = TensorOf(after, old.shape, dtype).Floats();
  for (size_t i = 0; i < after.size(); ++i) {
    if (after[i] + norm.centre == 0) after[i] = before[i];
    const float whole = before[i] + norm.centre;
    factors[i] = whole == 0 ? 1 : whole / (after[i] + norm.centre);
  }
  norm.weight = TensorOf(after, old.shape, dtype);
  if (norm.bias) norm.bias = TensorOf(Quotients(*norm.bias, factors), old.shape, dtype);
}

}  // namespace

absl::StatusOr<std::vector<float>> ChannelScaler::ScaleNorm(StoredVector& norm,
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
  const std::vector<int>& sources = block.feeder_outputs;
  if (sources.empty()) return absl::OkStatus();
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<float> factors, Search({&block.writer, 1}, inner, sources));
  std::vector<float> divisors(block.feeder != nullptr ? block.feeder->matrix.outputs
                                                      : block.feeding_norm->weight.value().shape[0],
                              1);
  for (size_t i = 0; i < factors.size(); ++i) divisors[sources[i]] = factors[i];
  if (block.feeder != nullptr) {
    DivideOutputs(*block.feeder, std::move(divisors));
  } else {
    DivideNorm(*block.feeding_norm, divisors, plan.format.model_type);
    for (size_t i = 0; i < factors.size(); ++i) factors[i] = divisors[sources[i]];
  }
  ScaleInputs(block.writer->matrix, factors);
  return inner.DivideInputs(factors);
}

void ChannelScaler::DivideOutputs(StoredLinear& linear, std::vector<float> divisors) const {
  if (linear.bias) {
    linear.bias =
        TensorOf(Quotients(*linear.bias, divisors), linear.bias->shape, plan.format.model_type);
  }
  for (float& divisor : divisors) divisor = 1 / divisor;
  Scale(linear.matrix, std::move(divisors), {});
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

// The matrix is scaled when it is read, since the experts of one layer may not fit in memory
// together.
void ChannelScaler::Scale(StoredMatrix& matrix, std::vector<float> by_output,
                          std::vector<float> by_input) const {
  matrix.read = [before = matrix, by_output = std::move(by_output), by_input = std::move(by_input),
                 &pool = pool]() -> absl::StatusOr<Matrix> {
    SPILLWAY_ASSIGN_OR_RETURN(const DenseMatrix dense, ReadDense(before, pool));
    return Matrix(Scaled(dense, by_output, by_input, pool));
  };
}

}  // namespace spillway
