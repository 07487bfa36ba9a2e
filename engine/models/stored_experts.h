#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/formats/stored_matrix.h"
#include "engine/models/model_spec.h"

namespace spillway {

struct StoredExpert {
  StoredMatrix gate;
  StoredMatrix up;
  StoredMatrix down;
};

// One layer's experts in a checkpoint.
struct ExpertsSite {
  std::string module;  // "model.layers.0.mlp.experts"
  const ModelSpec& spec;
  const QuantizationConfig& quantization;
  TensorLookup& lookup;
  std::shared_ptr<BufferPool> buffers;  // all reads go through these
};

// Finds experts that are stored one by one, or fused into two dense tensors. The result is whole
// only if the lookup has recorded no fault.
std::vector<StoredExpert> FindExperts(const ExpertsSite& site);

}  // namespace spillway
