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
  std::string warning;  // why a GPU that is present was passed over, if one was
};

// Nothing stands for the best that the processor has.
std::optional<InstructionSet> InstructionSetOf(const DeviceFlags& flags);

// A GPU's tier counts as asking for a GPU, so it never falls back to the CPU.
absl::StatusOr<ChosenDevice> OpenChosenDevice(const DeviceFlags& flags);

}  // namespace spillway
