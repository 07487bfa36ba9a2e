#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "kernels/api/device.h"

namespace spillway {

enum class InstructionSet : uint8_t { kPortable, kAvx2, kAvxVnni, kAvx512Vnni, kAmx };

struct CpuOptions {
  int threads = 0;                                // 0 is DefaultThreadCount()
  std::optional<InstructionSet> instruction_set;  // by default the best that the processor has
  // Matrices with this many weights and narrow codes round their inputs to 8 bits, not 16, which
  // is faster. Smaller ones would gain little time, and small models lose the most precision.
  size_t min_weights_for_byte_inputs = size_t{1} << 21;
};

// Ops run on the calling thread and the device's own workers, and are done when Run returns.
// FailedPrecondition means that the processor lacks the instruction set asked for.
absl::StatusOr<std::unique_ptr<Device>> OpenCpuDevice(const CpuOptions& options);

// What the CPU device would take for a matrix whose inputs arrive in order. `shape` needs no
// values, codes or scales.
size_t CpuMatrixBytes(const Matrix& shape, std::optional<InstructionSet> instruction_set);

}  // namespace spillway
