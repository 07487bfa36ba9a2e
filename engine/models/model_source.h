#pragma once

#include <optional>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/io/watched_file.h"
#include "engine/models/model_spec.h"
#include "kernels/api/matrix.h"

namespace spillway {

struct LinearWeights {
  Matrix matrix;
  std::vector<float> bias;  // empty if absent or all zero
  bool sensitive = false;   // small, and costly to round: not to be quantized
};

struct NormWeights {
  std::vector<float> weight;
  std::vector<float> bias;  // empty if absent
};

// As DeltaNetOp takes them.
struct DeltaNetWeights {
  std::vector<float> conv_weights;
  std::vector<float> decay_rates;
  std::vector<float> step_biases;
  std::vector<float> norm;
};

// Every mixer has the first three. What belongs to another kind is empty.
struct MixerWeights {
  NormWeights norm;
  // Their outputs, side by side, are what the mixer's ops read: attention's query, key and value,
  // or a DeltaNet's qkv, z, b and a.
  std::vector<LinearWeights> inputs;
  LinearWeights output;

  std::vector<float> query_norm;  // [head_dim]; both empty if absent
  std::vector<float> key_norm;
  DeltaNetWeights delta_net;
};

struct LayerWeights {
  MixerWeights mixer;
  NormWeights ffn_norm;
  std::optional<LinearWeights> gate;  // without it the activation applies to `up`
  LinearWeights up;
  LinearWeights down;
  // In a layer with experts, gate, up and down are its shared expert, whose output is multiplied
  // by the sigmoid of shared_expert_gate's one output. Without that they are empty.
  std::optional<LinearWeights> router;
  std::optional<LinearWeights> shared_expert_gate;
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
};

struct ExpertEncoding {
  PackedEncoding gate_and_up;  // also 16 bits if the two differ in input order within an expert
  PackedEncoding down;
  bool has_input_order = false;  // in some gate and up
};

// The weights before the first layer and after the last.
struct OuterWeights {
  DenseMatrix embedding;                          // [vocab_size][hidden_size]
  std::optional<DenseMatrix> position_embedding;  // [at least max_context][hidden_size]
  NormWeights final_norm;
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
