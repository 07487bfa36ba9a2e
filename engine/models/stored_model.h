#pragma once

// A model's weights as they lie in a checkpoint: found and checked, but not read.

#include <optional>
#include <vector>

#include "engine/formats/stored_matrix.h"
#include "engine/models/architecture.h"
#include "engine/models/stored_experts.h"

namespace spillway {

struct StoredLinear {
  StoredMatrix matrix;
  std::optional<Tensor> bias;
};

struct StoredNorm {
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
};

struct StoredLayer {
  StoredNorm attention_norm;
  std::vector<StoredLinear> qkv;  // one fused matrix, or three
  StoredNorm query_norm;
  StoredNorm key_norm;
  StoredLinear attention_output;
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

  std::vector<MatrixFormat> formats;  // of each matrix but the embeddings
  size_t device_bytes = 0;            // without routed experts
};

// The result is whole only if `lookup` has recorded no fault.
StoredModel FindStoredModel(const Architecture& architecture,
                            const QuantizationConfig& quantization, TensorLookup& lookup);

}  // namespace spillway
