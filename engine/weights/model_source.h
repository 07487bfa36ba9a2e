#pragma once

#include <optional>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/io/watched_file.h"
#include "engine/weights/model_spec.h"
#include "kernels/api/matrix.h"

namespace spillway {

// A layer's two blocks are declared once, for weights that are still in a checkpoint
// (stored_model.h) and for weights that have been read.
template <typename Linear, typename Vector>
struct MixerParts {
  Vector norm;
  std::vector<Linear>
      inputs;  // they read the norm; the mixer's ops read their outputs side by side
  std::optional<Linear> output;
  std::vector<Vector> vectors;  // the small weights, in an order that each kind of mixer defines
};

template <typename Linear, typename Vector>
struct FeedForwardParts {
  Vector norm;
  std::optional<Linear> gate;  // without it the activation applies to `up`
  std::optional<Linear> up;
  std::optional<Linear> down;
  // In a layer with experts, gate, up and down are its shared expert, if it has one. That expert's
  // output is multiplied by the sigmoid of shared_expert_gate's one output.
  std::optional<Linear> router;
  std::optional<Linear> shared_expert_gate;
};

// Pointers to all of a layer's matrices but those of routed experts.
template <typename Layer>
auto LinearsOf(Layer& layer) {
  std::vector<decltype(layer.mixer.inputs.data())> linears;
  linears.reserve(layer.mixer.inputs.size());
  for (auto& linear : layer.mixer.inputs) linears.push_back(&linear);
  auto& ffn = layer.ffn;
  for (auto* linear :
       {&layer.mixer.output, &ffn.gate, &ffn.up, &ffn.down, &ffn.router, &ffn.shared_expert_gate}) {
    if (*linear) linears.push_back(&**linear);
  }
  return linears;
}

struct LinearWeights {
  Matrix matrix;
  std::vector<float> bias;  // empty if absent or all zero
  bool sensitive = false;   // it is small and loses much when rounded, so it is never quantized
};

// A norm's weights, or another small float tensor.
struct VectorWeights {
  std::vector<float> weight;  // empty if absent
  std::vector<float> bias;    // empty if absent
};

using MixerWeights = MixerParts<LinearWeights, VectorWeights>;
using FeedForwardWeights = FeedForwardParts<LinearWeights, VectorWeights>;

struct LayerWeights {
  MixerWeights mixer;
  FeedForwardWeights ffn;
};

struct ExpertWeights {
  Matrix gate;
  Matrix up;
  Matrix down;
};

// The narrowest packed form that holds one kind of matrix for all of a layer's experts.
struct PackedEncoding {
  int bits = 4;  // the widest; 16 if any is dense, or if no TileEncoding holds all their groups
  int group_inputs = 128;  // 16 to 128: no aligned run of this many sorted inputs spans groups
  int output_group = 0;    // if not 0, all have groups of this many outputs instead
  std::optional<BlockEncoding> block;  // if set, all are in this block format

  bool operator==(const PackedEncoding&) const = default;
};

struct ExpertEncoding {
  PackedEncoding gate_and_up;  // also 16 bits if the two differ in input order within an expert
  PackedEncoding down;
  bool has_input_order = false;  // in some gate and up
  // Set if gate and up are unlike and one is in a block format. gate_and_up is then the gate's.
  std::optional<PackedEncoding> up;
};

// The weights before the first layer and after the last.
struct OuterWeights {
  Matrix embedding;  // [vocab_size][hidden_size]; dense, or in a block format
  std::optional<DenseMatrix> position_embedding;  // [at least max_context][hidden_size]
  VectorWeights final_norm;
  std::optional<LinearWeights> head;  // without it the embedding is the head
};

// Hands out a model piece by piece, so that it never has to fit in host memory as a whole.
// Shapes agree with the spec. All calls may run concurrently.
class ModelSource {
 public:
  virtual ~ModelSource() = default;

  [[nodiscard]] virtual const ModelSpec& spec() const = 0;
  // Roughly what the weights take on a device, without routed experts and with dense values at 2
  // bytes. Reads no weights.
  [[nodiscard]] virtual size_t EstimateBytes() const = 0;
  [[nodiscard]] virtual absl::StatusOr<OuterWeights> ReadOuter() const = 0;
  [[nodiscard]] virtual absl::StatusOr<LayerWeights> ReadLayer(int index) const = 0;

  // For layers with experts. An expert leaves nothing behind in this process's memory once its
  // matrices are gone, not even mapped pages.
  [[nodiscard]] virtual ExpertEncoding EncodingOfExperts(int layer) const = 0;
  [[nodiscard]] virtual absl::StatusOr<ExpertWeights> ReadExpert(int layer, int expert) const = 0;
  // Changes whenever the weights that this source hands out may have.
  [[nodiscard]] virtual std::string Fingerprint() const = 0;
  // Where the weights lie. What was read counts only if they pass CheckUnchanged afterwards.
  [[nodiscard]] virtual WatchedFiles files() const { return {}; }
};

}  // namespace spillway
