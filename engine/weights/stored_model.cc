#include "engine/weights/stored_model.h"

#include <algorithm>
#include <utility>

#include "engine/formats/matrix_edits.h"

namespace spillway {
namespace {

VectorWeights ReadVector(const StoredVector& stored) {
  VectorWeights vector;
  if (stored.weight) vector.weight = stored.weight->Floats();
  if (stored.bias) vector.bias = stored.bias->Floats();
  for (float& weight : vector.weight) weight += stored.centre;
  return vector;
}

// AutoGPTQ writes a bias of zeros for every layer that has none.
std::vector<float> UnlessAllZero(std::vector<float> bias) {
  if (std::ranges::all_of(bias, [](float value) { return value == 0; })) return {};
  return bias;
}

absl::StatusOr<LinearWeights> ReadLinear(const StoredLinear& stored) {
  SPILLWAY_ASSIGN_OR_RETURN(Matrix matrix, stored.matrix.read());
  return LinearWeights{std::move(matrix),
                       UnlessAllZero(stored.bias ? stored.bias->Floats() : std::vector<float>()),
                       stored.use == MatrixUse::kSensitive};
}

absl::Status ReadIfStored(const std::optional<StoredLinear>& stored,
                          std::optional<LinearWeights>& target) {
  if (stored) {
    SPILLWAY_ASSIGN_OR_RETURN(target, ReadLinear(*stored));
  }
  return absl::OkStatus();
}

// Appends the matrix or, if it is fused, each of its parts.
absl::Status ReadInput(const StoredLinear& stored, std::vector<LinearWeights>& inputs) {
  SPILLWAY_ASSIGN_OR_RETURN(LinearWeights whole, ReadLinear(stored));
  for (int first = 0; const int outputs : stored.fused_outputs) {
    inputs.push_back({SliceOutputs(whole.matrix, first, outputs)});
    if (!whole.bias.empty()) {
      const auto begin = whole.bias.begin() + first;
      inputs.back().bias = UnlessAllZero({begin, begin + outputs});
    }
    first += outputs;
  }
  if (stored.fused_outputs.empty()) inputs.push_back(std::move(whole));
  return absl::OkStatus();
}

}  // namespace

StoredLinear SliceLinear(StoredLinear linear, int first, int outputs) {
  if (linear.bias) linear.bias = linear.bias->Part(first, {outputs});
  linear.fused_outputs.clear();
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
          .ffn = {.norm = layer.ffn.norm,
                  .gate = linear(expert.gate, "expert gate"),
                  .up = linear(expert.up, "expert up"),
                  .down = linear(expert.down, "expert down")}};
}

void ForEachLinear(const StoredLayer& layer,
                   const std::function<void(const StoredLinear&)>& visit) {
  for (const StoredLinear* linear : LinearsOf(layer)) visit(*linear);
  for (const StoredExpert& expert : layer.experts) {
    const StoredLayer alone = ExpertAsLayer(layer, expert);
    for (const StoredLinear* linear : LinearsOf(alone)) visit(*linear);
  }
}

absl::StatusOr<LayerWeights> ReadStoredLayer(const StoredLayer& stored) {
  MixerWeights mixer = {.norm = ReadVector(stored.mixer.norm)};
  for (const StoredLinear& input : stored.mixer.inputs) {
    SPILLWAY_RETURN_IF_ERROR(ReadInput(input, mixer.inputs));
  }
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.mixer.output, mixer.output));
  std::ranges::transform(stored.mixer.vectors, std::back_inserter(mixer.vectors), ReadVector);

  FeedForwardWeights ffn = {.norm = ReadVector(stored.ffn.norm)};
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.ffn.gate, ffn.gate));
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.ffn.up, ffn.up));
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.ffn.down, ffn.down));
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.ffn.router, ffn.router));
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.ffn.shared_expert_gate, ffn.shared_expert_gate));
  return LayerWeights{std::move(mixer), std::move(ffn)};
}

absl::StatusOr<OuterWeights> ReadStoredOuter(const StoredModel& stored) {
  OuterWeights outer{.final_norm = ReadVector(stored.final_norm)};
  SPILLWAY_ASSIGN_OR_RETURN(outer.embedding, stored.embedding.read());
  if (stored.position_embedding) {
    SPILLWAY_ASSIGN_OR_RETURN(Matrix positions, stored.position_embedding->read());
    outer.position_embedding = std::get<DenseMatrix>(std::move(positions));
  }
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.head, outer.head));
  return outer;
}

}  // namespace spillway
