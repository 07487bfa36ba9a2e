#include "engine/weights/weight_finder.h"

#include <utility>

#include "base/sizes.h"

namespace spillway {

std::optional<Tensor> WeightFinder::Floats(const std::string& name, const TensorShape& shape,
                                           bool required) {
  if (!required && lookup.Peek(name) == nullptr) return std::nullopt;
  const Tensor* tensor = lookup.Floats(name, shape);
  if (tensor == nullptr) return std::nullopt;
  device_bytes += tensor->bytes / SizeOf(tensor->FloatType().value()) * sizeof(float);
  return *tensor;
}

StoredVector WeightFinder::Norm(const std::string& module, int size) {
  StoredVector norm{.module = module,
                    .weight = Floats(module + ".weight", {size}),
                    .centre = architecture.zero_centred_norms ? 1.0F : 0.0F};
  if (spec.norm == NormKind::kLayer) norm.bias = Floats(module + ".bias", {size});
  return norm;
}

StoredMatrix WeightFinder::Weights(const MatrixSlot& slot) {
  StoredMatrix matrix = FindMatrix(slot, quantization, lookup).value_or(StoredMatrix());
  if (const auto reordered = architecture.stored_orders.find(slot.module);
      reordered != architecture.stored_orders.end()) {
    matrix = InOriginalOrder(std::move(matrix), reordered->second);
  }
  device_bytes += matrix.format.DeviceBytes(slot.outputs, slot.inputs);
  return matrix;
}

StoredLinear WeightFinder::Linear(std::string_view role, const MatrixSlot& slot, bool needs_bias) {
  StoredLinear linear{.matrix = Weights(slot),
                      .bias = Floats(slot.module + ".bias", {slot.outputs}, needs_bias),
                      .role = role,
                      .needs_bias = needs_bias};
  formats.push_back(linear.matrix.format);
  return linear;
}

StoredLinear WeightFinder::Projection(std::string_view role, const std::string& module, int outputs,
                                      int inputs, bool needs_bias) {
  return Linear(role, {module, outputs, inputs, architecture.transposed_layers}, needs_bias);
}

// Some GPTQ producers pad the outputs to a multiple of 32.
StoredLinear WeightFinder::NarrowLinear(std::string_view role, const std::string& module,
                                        int outputs) {
  const Tensor* scales = lookup.Peek(module + ".scales");
  const int padded = RoundUp(outputs, 32);
  const int rows = scales != nullptr && scales->MatrixSize(1) == padded ? padded : outputs;
  const Tensor* bias = lookup.Peek(module + ".bias");
  const bool padded_bias = bias != nullptr && bias->shape == TensorShape{rows};
  StoredLinear linear{Weights({module, rows, spec.hidden_size}),
                      Floats(module + ".bias", {padded_bias ? rows : outputs}, false), role,
                      MatrixUse::kSensitive};
  formats.push_back(linear.matrix.format);
  return rows == outputs ? linear : SliceLinear(std::move(linear), 0, outputs);
}

}  // namespace spillway
