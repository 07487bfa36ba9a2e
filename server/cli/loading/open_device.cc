#include "server/cli/loading/open_device.h"

#include <utility>

#include "kernels/cuda/cuda_device.h"

namespace spillway {

std::optional<InstructionSet> InstructionSetOf(const DeviceFlags& flags) {
  if (flags.kernel_tier == "portable") return InstructionSet::kPortable;
  return std::nullopt;
}

absl::StatusOr<ChosenDevice> OpenChosenDevice(const DeviceFlags& flags) {
  using Kind = DeviceChoice::Kind;
  const bool gpu_tier = flags.kernel_tier.starts_with("sm");
  if (flags.choice.kind == Kind::kCpu && gpu_tier) {
    return InvalidArgument("--kernel-tier {} needs a GPU; drop it or --device cpu",
                           flags.kernel_tier);
  }

  ChosenDevice chosen;
  if (flags.choice.kind != Kind::kCpu) {
    auto gpu = OpenCudaDevice({.index = flags.choice.index, .tier = flags.kernel_tier});
    if (gpu.ok()) return ChosenDevice{*std::move(gpu)};
    const bool absent = absl::IsNotFound(gpu.status());
    if (flags.choice.kind == Kind::kCuda || gpu_tier) {
      return InvalidArgument("{} cannot work: {}{}", gpu_tier ? "--kernel-tier" : "--device cuda",
                             MessageOf(gpu.status()),
                             absent ? "; drop the flag to use the CPU" : "");
    }
    if (!absent) {
      chosen.warning = "using the CPU, because the GPU is unusable: " + MessageOf(gpu.status());
    }
  }

  const CpuOptions options{.threads = flags.threads, .instruction_set = InstructionSetOf(flags)};
  SPILLWAY_ASSIGN_OR_RETURN(chosen.device, OpenCpuDevice(options));
  return chosen;
}

}  // namespace spillway
