#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/tensor_lookup.h"
#include "engine/weights/architecture.h"
#include "engine/weights/stored_model.h"

namespace spillway {

// Finds single weights in a checkpoint, and adds up their bytes and formats. Faults are recorded in
// `lookup`.
struct WeightFinder {
  std::optional<Tensor> Floats(const std::string& name, const TensorShape& shape,
                               bool required = true);
  StoredVector Norm(const std::string& module, int size);
  // Its format is not added to `formats`.
  StoredMatrix Weights(const MatrixSlot& slot);
  StoredLinear Linear(std::string_view role, const MatrixSlot& slot, bool needs_bias = false);
  // The same, but transposed if the family stores its layers' matrices that way.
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

}  // namespace spillway
