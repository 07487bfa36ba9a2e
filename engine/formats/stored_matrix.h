#pragma once

#include <functional>
#include <optional>
#include <string>

#include "engine/checkpoint/tensor_lookup.h"
#include "engine/formats/quantization_config.h"
#include "kernels/api/matrix.h"

namespace spillway {

// A matrix that the architecture calls for.
struct MatrixSlot {
  std::string module;  // "model.layers.0.mlp.up_proj"
  int outputs = 0;
  int inputs = 0;
  bool transposed = false;  // if dense, it is stored as [inputs][outputs]
  // If set, the tensors are read into these buffers and not through the file's mapping, so that
  // loading many experts leaves none of their files' pages in the process.
  std::shared_ptr<BufferPool> buffers;
  bool of_expert = false;  // a routed one
};

struct MatrixFormat {
  std::string name;    // "GPTQ", "dense float16"
  int bits = 0;        // 0 if dense
  int group_size = 0;  // -1 is one group
  bool act_order = false;
  uint64_t order_digest = 0;  // equal for equal orders of the inputs
  GroupAxis axis = GroupAxis::kInputs;
  int flat_group_size = 0;  // HQQ's own, if its groups do not divide a row and are read as smaller
  // Set if the matrix is read as a BlockMatrix. `name` then says all, as in "GGUF Q4_K".
  std::optional<BlockEncoding> block;

  static MatrixFormat OfBlocks(std::string name, const BlockEncoding& encoding);

  // The group size that a config would state for this matrix.
  [[nodiscard]] int stated_group_size() const {
    return flat_group_size > 0 ? flat_group_size : group_size;
  }
  [[nodiscard]] bool dense() const { return bits == 0; }
  // "GPTQ 4-bit group 128 act-order"
  [[nodiscard]] std::string Description() const;
  // Roughly what such a matrix takes on a device, with dense values at 2 bytes.
  [[nodiscard]] size_t DeviceBytes(int outputs, int inputs) const;
};

// A matrix whose tensors were found and checked, but not yet read.
struct StoredMatrix {
  MatrixFormat format;
  // Keeps the tensors' files mapped. Calls may run concurrently.
  std::function<absl::StatusOr<Matrix>()> read;
  // These are copied from the MatrixSlot.
  std::string module;
  int outputs = 0;
  int inputs = 0;
};

// Detects the format from the slot's own tensors. On failure it records the error in `lookup` and
// returns nothing.
std::optional<StoredMatrix> FindMatrix(const MatrixSlot& slot, const QuantizationConfig& config,
                                       TensorLookup& lookup);

// Wraps a tensor that has a FloatType() and the slot's shape.
StoredMatrix DenseMatrixIn(const Tensor& weight, const MatrixSlot& slot);

}  // namespace spillway
