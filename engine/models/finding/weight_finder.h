#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/models/stored_model.h"

namespace spillway {

// Finds single weights, and keeps count of them. Faults are recorded in `lookup`.
struct WeightFinder {
  std::optional<Tensor> Floats(const std::string& name, const TensorShape& shape,
                               bool required = true);
  StoredNorm Norm(const std::string& module, int size);
  // Not counted among the formats.
  StoredMatrix Weights(const MatrixSlot& slot);
  StoredLinear Linear(std::string_view role, const MatrixSlot& slot, bool needs_bias = false);
  // The same, the way round that the family stores the matrices of its layers.
  StoredLinear Projection(std::string_view role, const std::string& module, int outputs, int inputs,
                          bool needs_bias = false);
  // A sensitive matrix that reads the residual and has few outputs.
  StoredLinear NarrowLinear(std::string_view role, const std::string& module, int outputs);

  const Architecture& architecture;
  const QuantizationConfig& quantization;
  TensorLookup& lookup;
  const ModelSpec& spec = architecture.spec;
  const ModuleNames& names = architecture.names;
  std::shared_ptr<BufferPool> expert_buffers = std::make_shared<BufferPool>();
  // As in StoredModel.
  std::vector<MatrixFormat> formats;
  size_t device_bytes = 0;
};

StoredMixer FindMixer(Mixer kind, const std::string& prefix, WeightFinder& finder);
// Dense or of experts, for a layer that has its prefix.
void FindFeedForward(size_t index, WeightFinder& finder, StoredLayer& layer);

}  // namespace spillway
