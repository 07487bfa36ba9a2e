#include "engine/models/stored_model.h"

#include <utility>

#include "engine/formats/slice_outputs.h"

namespace spillway {

StoredLinear SliceLinear(StoredLinear linear, int first, int outputs) {
  if (linear.bias) linear.bias = linear.bias->Part(first, {outputs});
  linear.matrix.outputs = outputs;
  linear.matrix.read = [read = linear.matrix.read, first, outputs]() -> absl::StatusOr<Matrix> {
    SPILLWAY_ASSIGN_OR_RETURN(const Matrix whole, read());
    return SliceOutputs(whole, first, outputs);
  };
  return linear;
}

StoredLayer ExpertAsLayer(const StoredLayer& layer, const StoredExpert& expert) {
  const auto linear = [](const StoredMatrix& matrix, std::string_view role) {
    return StoredLinear{.matrix = matrix, .role = role, .use = MatrixUse::kRoutedExpert};
  };
  return {.prefix = layer.prefix,
          .ffn_norm = layer.ffn_norm,
          .gate = linear(expert.gate, "expert gate"),
          .up = linear(expert.up, "expert up"),
          .down = linear(expert.down, "expert down")};
}

void ForEachLinear(const StoredLayer& layer,
                   const std::function<void(const StoredLinear&)>& visit) {
  for (const StoredLinear* linear : LinearsOf(layer)) visit(*linear);
  for (const StoredExpert& expert : layer.experts) {
    const StoredLayer alone = ExpertAsLayer(layer, expert);
    for (const StoredLinear* linear : LinearsOf(alone)) visit(*linear);
  }
}

}  // namespace spillway
