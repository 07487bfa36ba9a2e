#pragma once

#include <optional>
#include <vector>

#include "engine/models/model_spec.h"
#include "kernels/api/matrix.h"
#include "kernels/api/status.h"

namespace spillway {

struct LinearWeights {
  Matrix matrix;
  std::vector<float> bias;  // empty if absent or all zero
};

struct NormWeights {
  std::vector<float> weight;
  std::vector<float> bias;  // empty if absent
};

struct LayerWeights {
  NormWeights attention_norm;
  LinearWeights query;
  LinearWeights key;
  LinearWeights value;
  std::vector<float> query_norm;  // [head_dim]; both empty if absent
  std::vector<float> key_norm;
  LinearWeights attention_output;
  NormWeights ffn_norm;
  std::optional<LinearWeights> gate;  // without it the activation applies to `up`
  LinearWeights up;
  LinearWeights down;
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
  // Roughly what the weights take on a device, with dense values at 2 bytes. Reads no weights.
  [[nodiscard]] virtual size_t EstimateBytes() const = 0;
  [[nodiscard]] virtual absl::StatusOr<OuterWeights> ReadOuter() const = 0;
  [[nodiscard]] virtual absl::StatusOr<LayerWeights> ReadLayer(int index) const = 0;
};

}  // namespace spillway
