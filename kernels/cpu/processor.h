#pragma once

#include <string>

#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/kernel_set.h"

namespace spillway {

// Null if this processor cannot run them.
const KernelSet* KernelsFor(InstructionSet instruction_set);
const KernelSet& BestKernels();

// With or without VNNI.
bool HasAvx512();

// Like "AMD EPYC 9654". Empty where Linux gives no name.
std::string ProcessorName();

}  // namespace spillway
