#pragma once

#include <memory>
#include <string>

#include "kernels/api/device.h"
#include "kernels/cpu/cpu_device.h"
#include "server/cli/flag_values.h"

namespace spillway {

struct DeviceFlags {
  DeviceChoice choice;
  std::string kernel_tier = "auto";
  int threads = 0;  // 0 is the default for this machine
};

struct ChosenDevice {
  std::unique_ptr<Device> device;
  std::string warning;  // says why a GPU that is present was not used
};

// Returns nothing if the processor's best instruction set should be used.
std::optional<InstructionSet> InstructionSetOf(const DeviceFlags& flags);

// Naming a GPU's kernel tier counts as asking for a GPU, so it never falls back to the CPU.
absl::StatusOr<ChosenDevice> OpenChosenDevice(const DeviceFlags& flags);

}  // namespace spillway
