#pragma once

// A model's weights as they lie in a checkpoint: found and checked, but not read.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/formats/stored_matrix.h"
#include "engine/weights/model_source.h"

namespace spillway {

enum class MatrixUse : uint8_t {
  kProjection,
  kRoutedExpert,
  kSensitive,  // the head, routers and other narrow matrices, which are never quantized here
};

struct StoredLinear {
  StoredMatrix matrix;
  std::optional<Tensor> bias;
  std::string_view role;  // "query", "expert down"
  MatrixUse use = MatrixUse::kProjection;
  bool needs_bias = false;
  // If this is several of a mixer's inputs stored as one matrix, the outputs of each.
  std::vector<int> fused_outputs;
};

// A norm's weights, or another small float tensor.
struct StoredVector {
  std::string module;
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
  float centre = 0;  // added to each stored weight
};

struct StoredExpert {
  StoredMatrix gate;
  StoredMatrix up;
  StoredMatrix down;
};

using StoredMixer = MixerParts<StoredLinear, StoredVector>;
using StoredFeedForward = FeedForwardParts<StoredLinear, StoredVector>;

struct StoredLayer {
  std::string prefix;  // "model.layers.0."
  StoredMixer mixer;
  StoredFeedForward ffn;
  std::vector<StoredExpert> experts;
};

struct StoredModel {
  StoredMatrix embedding;  // dense, or in a block format
  std::optional<StoredMatrix> position_embedding;
  std::vector<StoredLayer> layers;
  StoredVector final_norm;
  std::optional<StoredLinear> head;
  bool bare = false;                  // a base model, saved without ModuleNames::body
  std::vector<MatrixFormat> formats;  // of each matrix but the embeddings
  size_t device_bytes = 0;            // without routed experts
};

// How the weights of half a layer feed one another, which calibration needs to know. It points into
// a StoredLayer.
struct StoredBlock {
  StoredVector* norm = nullptr;
  std::vector<StoredLinear*> readers;  // the matrices that read the norm
  // Those of the readers whose errors pass through a softmax or a recurrence.
  std::vector<StoredLinear*> scorers;
  StoredLinear* writer = nullptr;  // the matrix whose output is added to the residual
  // If one of these two is set, input c of the writer is proportional to its output
  // feeder_outputs[c], so AWQ can move a scale from one to the other.
  StoredLinear* feeder = nullptr;  // one of the readers
  StoredVector* feeding_norm = nullptr;
  std::vector<int> feeder_outputs;
};

StoredLinear SliceLinear(StoredLinear linear, int first, int outputs);

// A layer with only a feed-forward block: one of the experts of `layer`, after its norm.
StoredLayer ExpertAsLayer(const StoredLayer& layer, const StoredExpert& expert);

// Visits the layer's matrices, and then those of its routed experts.
void ForEachLinear(const StoredLayer& layer, const std::function<void(const StoredLinear&)>& visit);

// What `stored` lacks stays empty.
absl::StatusOr<LayerWeights> ReadStoredLayer(const StoredLayer& stored);
absl::StatusOr<OuterWeights> ReadStoredOuter(const StoredModel& stored);

}  // namespace spillway
