#pragma once

#include <string>
#include <vector>

#include "engine/formats/stored_matrix.h"

namespace spillway {

// Experts whose matrices lie in one tensor of codes, with scales under names that extend its own.
struct StackedSlot {
  MatrixSlot slot;  // the shape is one matrix's, and `module` is "mlp.experts.gate_up_proj"
  int experts = 0;
  int parts = 1;  // the matrices of one expert, which follow each other
};

// Whether the stack is in FP8, INT8 or FP4.
bool IsScaledStack(const std::string& module, const TensorLookup& lookup);

// Returns [experts][parts]. On failure it records the error in `lookup` and returns nothing.
std::vector<StoredMatrix> FindScaledStack(const StackedSlot& stack,
                                          const QuantizationConfig& config, TensorLookup& lookup);

}  // namespace spillway
