#pragma once

#include <optional>

#include "kernels/cpu/cpu_device.h"

namespace spillway {

// What the CPU device would take for a matrix whose inputs arrive in order. `shape` needs no
// values, codes or scales.
size_t CpuMatrixBytes(const Matrix& shape, std::optional<InstructionSet> instruction_set);

}  // namespace spillway
