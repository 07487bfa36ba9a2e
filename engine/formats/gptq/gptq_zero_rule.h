#pragma once

#include <span>

#include "engine/formats/stored_matrix.h"

namespace spillway {

// Detects how zero points are stored, from the first inputs of some GPTQ matrices. Weights average
// about zero, and a wrong rule moves them by a whole step. The config's rule is kept unless the
// weights clearly contradict it. It is an error if neither decides.
absl::StatusOr<GptqZeros> DetectGptqZeros(std::span<const MatrixSlot> matrices,
                                          const QuantizationConfig& config, TensorLookup& lookup);

// "GPTQ v2"
const char* NameOf(GptqZeros rule);

}  // namespace spillway
