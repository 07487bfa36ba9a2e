#pragma once

// A model's weights as they lie in a checkpoint: found and checked, but not read.

#include <optional>
#include <vector>

#include "engine/formats/stored_matrix.h"
#include "engine/models/architecture.h"
#include "engine/models/stored_experts.h"

namespace spillway {

enum class MatrixUse : uint8_t {
  kProjection,
  kRoutedExpert,
  kSensitive,  // the head, routers and a DeltaNet's b and a, which are never quantized here
};

struct StoredLinear {
  StoredMatrix matrix;
  std::optional<Tensor> bias;
  std::string_view role;  // "query", "expert down"
  MatrixUse use = MatrixUse::kProjection;
  bool needs_bias = false;
};

struct StoredNorm {
  std::string module;
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
  float centre = 0;  // added to each stored weight
};

struct StoredDeltaNet {
  std::optional<Tensor> conv_weights;  // [channels][1][taps]
  std::optional<Tensor> log_decay_rates;
  std::optional<Tensor> step_biases;
  StoredNorm norm;
};

// See MixerWeights.
struct StoredMixer {
  Mixer kind = Mixer::kAttention;
  StoredNorm norm;
  std::vector<StoredLinear> inputs;  // attention's three may be fused into one
  std::optional<StoredLinear> output;

  StoredNorm query_norm;
  StoredNorm key_norm;
  StoredDeltaNet delta_net;
};

struct StoredLayer {
  std::string prefix;  // "model.layers.0."
  StoredMixer mixer;
  StoredNorm ffn_norm;
  std::optional<StoredLinear> gate;
  std::optional<StoredLinear> up;
  std::optional<StoredLinear> down;
  std::optional<StoredLinear> router;
  std::optional<StoredLinear> shared_expert_gate;
  std::vector<StoredExpert> experts;
};

struct StoredModel {
  StoredMatrix embedding;  // dense
  std::optional<StoredMatrix> position_embedding;
  std::vector<StoredLayer> layers;
  StoredNorm final_norm;
  std::optional<StoredLinear> head;

  bool bare = false;                  // a base model, saved without ModuleNames::body
  std::vector<MatrixFormat> formats;  // of each matrix but the embeddings
  size_t device_bytes = 0;            // without routed experts
};

StoredLinear SliceLinear(StoredLinear linear, int first, int outputs);

// A layer with only a feed-forward block: one of the experts of `layer`, after its norm.
StoredLayer ExpertAsLayer(const StoredLayer& layer, const StoredExpert& expert);

// All but those of routed experts. `Layer` is StoredLayer, const or not.
template <typename Layer>
auto LinearsOf(Layer& layer) {
  std::vector<decltype(layer.mixer.inputs.data())> linears;
  linears.reserve(layer.mixer.inputs.size());
  for (auto& linear : layer.mixer.inputs) linears.push_back(&linear);
  for (auto* linear : {&layer.mixer.output, &layer.gate, &layer.up, &layer.down, &layer.router,
                       &layer.shared_expert_gate}) {
    if (*linear) linears.push_back(&**linear);
  }
  return linears;
}

// Visits the layer's matrices, and then those of its routed experts.
void ForEachLinear(const StoredLayer& layer, const std::function<void(const StoredLinear&)>& visit);

}  // namespace spillway
