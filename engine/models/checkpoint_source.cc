#include "engine/models/checkpoint_source.h"

#include <algorithm>
#include <utility>

#include "engine/formats/slice_outputs.h"

namespace spillway {
namespace {

std::vector<float> ReadVector(const std::optional<Tensor>& tensor) {
  return tensor ? tensor->Floats() : std::vector<float>();
}

NormWeights ReadNorm(const StoredNorm& stored) {
  return {.weight = ReadVector(stored.weight), .bias = ReadVector(stored.bias)};
}

// AutoGPTQ writes a bias of zeros for every layer that has none.
std::vector<float> UnlessAllZero(std::vector<float> bias) {
  if (std::ranges::all_of(bias, [](float value) { return value == 0; })) return {};
  return bias;
}

absl::StatusOr<LinearWeights> ReadLinear(const StoredLinear& stored) {
  SPILLWAY_ASSIGN_OR_RETURN(Matrix matrix, stored.matrix.read());
  return LinearWeights{std::move(matrix), UnlessAllZero(ReadVector(stored.bias))};
}

absl::StatusOr<DenseMatrix> ReadTable(const StoredMatrix& stored) {
  SPILLWAY_ASSIGN_OR_RETURN(Matrix matrix, stored.read());
  return std::get<DenseMatrix>(std::move(matrix));
}

LinearWeights SliceLinear(const LinearWeights& fused, int first, int count) {
  LinearWeights slice{.matrix = SliceOutputs(fused.matrix, first, count)};
  if (!fused.bias.empty()) {
    const auto begin = fused.bias.begin() + first;
    slice.bias = UnlessAllZero({begin, begin + count});
  }
  return slice;
}

absl::Status ReadQkv(const std::vector<StoredLinear>& stored, const HeadShape& shape,
                     LayerWeights& layer) {
  if (stored.size() == 3) {
    SPILLWAY_ASSIGN_OR_RETURN(layer.query, ReadLinear(stored[0]));
    SPILLWAY_ASSIGN_OR_RETURN(layer.key, ReadLinear(stored[1]));
    SPILLWAY_ASSIGN_OR_RETURN(layer.value, ReadLinear(stored[2]));
    return absl::OkStatus();
  }
  SPILLWAY_ASSIGN_OR_RETURN(const LinearWeights fused, ReadLinear(stored.front()));
  const int queries = shape.heads * shape.head_dim;
  const int keys = shape.kv_heads * shape.head_dim;
  layer.query = SliceLinear(fused, 0, queries);
  layer.key = SliceLinear(fused, queries, keys);
  layer.value = SliceLinear(fused, queries + keys, keys);
  return absl::OkStatus();
}

class CheckpointSource final : public ModelSource {
 public:
  CheckpointSource(ModelSpec spec, StoredModel stored)
      : spec_(std::move(spec)), stored_(std::move(stored)) {}

  [[nodiscard]] const ModelSpec& spec() const override { return spec_; }
  [[nodiscard]] size_t EstimateBytes() const override { return stored_.device_bytes; }

  [[nodiscard]] absl::StatusOr<OuterWeights> ReadOuter() const override {
    OuterWeights outer{.final_norm = ReadNorm(stored_.final_norm)};
    SPILLWAY_ASSIGN_OR_RETURN(outer.embedding, ReadTable(stored_.embedding));
    if (stored_.position_embedding) {
      SPILLWAY_ASSIGN_OR_RETURN(outer.position_embedding, ReadTable(*stored_.position_embedding));
    }
    if (stored_.head) {
      SPILLWAY_ASSIGN_OR_RETURN(outer.head, ReadLinear(*stored_.head));
    }
    return outer;
  }

  [[nodiscard]] absl::StatusOr<LayerWeights> ReadLayer(int index) const override {
    const StoredLayer& stored = stored_.layers.at(index);
    LayerWeights layer{.attention_norm = ReadNorm(stored.attention_norm),
                       .query_norm = ReadVector(stored.query_norm.weight),
                       .key_norm = ReadVector(stored.key_norm.weight),
                       .ffn_norm = ReadNorm(stored.ffn_norm)};
    SPILLWAY_RETURN_IF_ERROR(ReadQkv(stored.qkv, spec_.attention, layer));
    SPILLWAY_ASSIGN_OR_RETURN(layer.attention_output, ReadLinear(stored.attention_output));
    if (stored.gate) {
      SPILLWAY_ASSIGN_OR_RETURN(layer.gate, ReadLinear(*stored.gate));
    }
    SPILLWAY_ASSIGN_OR_RETURN(layer.up, ReadLinear(stored.up));
    SPILLWAY_ASSIGN_OR_RETURN(layer.down, ReadLinear(stored.down));
    return layer;
  }

 private:
  ModelSpec spec_;
  StoredModel stored_;
};

}  // namespace

std::unique_ptr<ModelSource> MakeCheckpointSource(ModelSpec spec, StoredModel stored) {
  return std::make_unique<CheckpointSource>(std::move(spec), std::move(stored));
}

}  // namespace spillway
