#pragma once

// What FP8, INT8, FP4 and bitsandbytes have in common: codes of 8 or 4 bits in row-major order,
// and a tensor of scales that multiply them.

#include <cstddef>
#include <optional>
#include <string>

#include "base/sizes.h"
#include "engine/formats/stored_matrix.h"

namespace spillway {

// Which weights share a scale. Blocks at the edges may be partial.
struct ScaleGrid {
  int block_outputs = 1;
  int block_inputs = 0;
  int first_output = 0;  // of the first block, if the matrix is the lower part of another
  bool flat = false;     // blocks are runs of `block_inputs` that go on from one row into the next

  [[nodiscard]] size_t Index(size_t output, size_t input, size_t inputs) const {
    if (flat) return (output * inputs + input) / block_inputs;
    return (first_output + output) / block_outputs * CeilDiv<size_t>(inputs, block_inputs) +
           input / block_inputs;
  }
};

// With bitsandbytes' double quantization, scale i is table[byte i] * scales[i / block] + offset.
struct NestedScales {
  Tensor table;
  Tensor scales;
  int block = 0;
  float offset = 0;
};

struct ScaledCodes {
  MatrixSlot slot;
  std::string name;  // of the format
  // kInteger means signed bytes. Two E2M1 codes have the first in the low nibble, and two of
  // bitsandbytes' have it in the high one.
  CodeKind kind = CodeKind::kE4M3;
  Tensor codes;
  ScaleGrid grid;
  // Floats, F8_E4M3, F8_E8M0, or the bytes of `nested`. Without any, `factor` is the only scale.
  std::optional<Tensor> scales;
  std::optional<NestedScales> nested;
  float factor = 1;  // multiplies every scale
};

// The tensors' sizes have been checked. A matrix whose shape or scales no BlockEncoding holds is
// read as a dense one, and its format says so.
absl::StatusOr<StoredMatrix> MatrixOfScaledCodes(ScaledCodes stored);

}  // namespace spillway
