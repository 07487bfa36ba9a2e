#include "engine/models/checkpoint_source.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/formats/slice_outputs.h"
#include "engine/models/expert_encoding.h"

namespace spillway {
namespace {

std::vector<float> ReadVector(const std::optional<Tensor>& tensor) {
  return tensor ? tensor->Floats() : std::vector<float>();
}

NormWeights ReadNorm(const StoredNorm& stored) {
  NormWeights norm{.weight = ReadVector(stored.weight), .bias = ReadVector(stored.bias)};
  for (float& weight : norm.weight) weight += stored.centre;
  return norm;
}

DeltaNetWeights ReadDeltaNet(const StoredDeltaNet& stored, const DeltaShape& shape) {
  const std::vector<float> by_channel = ReadVector(stored.conv_weights);
  DeltaNetWeights weights{.conv_weights = by_channel,
                          .decay_rates = ReadVector(stored.log_decay_rates),
                          .step_biases = ReadVector(stored.step_biases),
                          .norm = ReadNorm(stored.norm).weight};
  const size_t taps = shape.conv_taps;
  for (size_t i = 0; i < by_channel.size(); ++i) {
    weights.conv_weights[i % taps * shape.conv_channels() + i / taps] = by_channel[i];
  }
  for (float& rate : weights.decay_rates) rate = std::exp(rate);
  return weights;
}

// AutoGPTQ writes a bias of zeros for every layer that has none.
std::vector<float> UnlessAllZero(std::vector<float> bias) {
  if (std::ranges::all_of(bias, [](float value) { return value == 0; })) return {};
  return bias;
}

absl::StatusOr<LinearWeights> ReadLinear(const StoredLinear& stored) {
  SPILLWAY_ASSIGN_OR_RETURN(Matrix matrix, stored.matrix.read());
  return LinearWeights{std::move(matrix), UnlessAllZero(ReadVector(stored.bias)),
                       stored.use == MatrixUse::kSensitive};
}

// `target` is a LinearWeights, or an optional one.
absl::Status ReadIfStored(const std::optional<StoredLinear>& stored, auto& target) {
  if (stored) {
    SPILLWAY_ASSIGN_OR_RETURN(target, ReadLinear(*stored));
  }
  return absl::OkStatus();
}

absl::StatusOr<DenseMatrix> ReadTable(const StoredMatrix& stored) {
  SPILLWAY_ASSIGN_OR_RETURN(Matrix matrix, stored.read());
  return std::get<DenseMatrix>(std::move(matrix));
}

LinearWeights SliceWeights(const LinearWeights& fused, int first, int count) {
  LinearWeights slice{.matrix = SliceOutputs(fused.matrix, first, count)};
  if (!fused.bias.empty()) {
    const auto begin = fused.bias.begin() + first;
    slice.bias = UnlessAllZero({begin, begin + count});
  }
  return slice;
}

absl::StatusOr<MixerWeights> ReadMixer(const StoredMixer& stored, const ModelSpec& spec) {
  MixerWeights mixer{.norm = ReadNorm(stored.norm),
                     .query_norm = ReadNorm(stored.query_norm).weight,
                     .key_norm = ReadNorm(stored.key_norm).weight,
                     .delta_net = ReadDeltaNet(stored.delta_net, spec.delta_net)};
  for (const StoredLinear& input : stored.inputs) {
    SPILLWAY_ASSIGN_OR_RETURN(mixer.inputs.emplace_back(), ReadLinear(input));
  }
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.output, mixer.output));
  if (stored.kind == Mixer::kAttention && mixer.inputs.size() == 1) {
    const LinearWeights& fused = mixer.inputs[0];
    const int keys = spec.attention.kv_heads * spec.attention.head_dim;
    const int queries = OutputsOf(fused.matrix) - 2 * keys;
    mixer.inputs = {SliceWeights(fused, 0, queries), SliceWeights(fused, queries, keys),
                    SliceWeights(fused, queries + keys, keys)};
  }
  return mixer;
}

class CheckpointSource final : public ModelSource {
 public:
  CheckpointSource(std::shared_ptr<const StoredCheckpoint> checkpoint, std::string fingerprint)
      : checkpoint_(std::move(checkpoint)),
        spec_(checkpoint_->architecture.spec),
        stored_(checkpoint_->model),
        fingerprint_(std::move(fingerprint)) {}

  [[nodiscard]] const ModelSpec& spec() const override { return spec_; }
  [[nodiscard]] size_t EstimateBytes() const override { return stored_.device_bytes; }
  [[nodiscard]] std::string Fingerprint() const override { return fingerprint_; }
  [[nodiscard]] WatchedFiles files() const override { return checkpoint_->files; }

  [[nodiscard]] absl::StatusOr<OuterWeights> ReadOuter() const override {
    OuterWeights outer{.final_norm = ReadNorm(stored_.final_norm)};
    SPILLWAY_ASSIGN_OR_RETURN(outer.embedding, ReadTable(stored_.embedding));
    if (stored_.position_embedding) {
      SPILLWAY_ASSIGN_OR_RETURN(outer.position_embedding, ReadTable(*stored_.position_embedding));
    }
    SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored_.head, outer.head));
    return outer;
  }

  [[nodiscard]] absl::StatusOr<LayerWeights> ReadLayer(int index) const override {
    return ReadStoredLayer(stored_.layers.at(index), spec_);
  }

  [[nodiscard]] ExpertEncoding EncodingOfExperts(int layer) const override {
    return CommonEncoding(stored_.layers.at(layer).experts);
  }

  [[nodiscard]] absl::StatusOr<ExpertWeights> ReadExpert(int layer, int expert) const override {
    const StoredExpert& stored = stored_.layers.at(layer).experts.at(expert);
    ExpertWeights weights;
    SPILLWAY_ASSIGN_OR_RETURN(weights.gate, stored.gate.read());
    SPILLWAY_ASSIGN_OR_RETURN(weights.up, stored.up.read());
    SPILLWAY_ASSIGN_OR_RETURN(weights.down, stored.down.read());
    return weights;
  }

 private:
  std::shared_ptr<const StoredCheckpoint> checkpoint_;
  const ModelSpec& spec_;
  const StoredModel& stored_;
  std::string fingerprint_;
};

}  // namespace

absl::StatusOr<LayerWeights> ReadStoredLayer(const StoredLayer& stored, const ModelSpec& spec) {
  LayerWeights layer{.ffn_norm = ReadNorm(stored.ffn_norm)};
  SPILLWAY_ASSIGN_OR_RETURN(layer.mixer, ReadMixer(stored.mixer, spec));
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.gate, layer.gate));
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.up, layer.up));
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.down, layer.down));
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.router, layer.router));
  SPILLWAY_RETURN_IF_ERROR(ReadIfStored(stored.shared_expert_gate, layer.shared_expert_gate));
  return layer;
}

std::unique_ptr<ModelSource> MakeCheckpointSource(
    std::shared_ptr<const StoredCheckpoint> checkpoint, std::string fingerprint) {
  return std::make_unique<CheckpointSource>(std::move(checkpoint), std::move(fingerprint));
}

}  // namespace spillway
