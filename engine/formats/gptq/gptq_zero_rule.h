#pragma once

#include <span>

#include "engine/formats/stored_matrix.h"

namespace spillway {

// Tells from the first inputs of some GPTQ matrices how their zero points are stored. Weights
// average about zero, and a wrong rule moves them by a whole step. What the config implies stands
// unless the weights clearly contradict it. If neither settles the matter, that is an error.
absl::StatusOr<GptqZeros> DetectGptqZeros(std::span<const MatrixSlot> matrices,
                                          const QuantizationConfig& config, TensorLookup& lookup);

// "GPTQ v2"
const char* NameOf(GptqZeros rule);

}  // namespace spillway
