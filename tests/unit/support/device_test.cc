#include "tests/unit/support/device_test.h"

#include <cstdint>
#include <map>

#include "kernels/reference/reference_device.h"
#include "tests/unit/support/required_gpu.h"

namespace spillway {
namespace {

absl::StatusOr<std::unique_ptr<Device>> OpenTarget(const Target& target) {
  if (!target.instruction_set) return OpenCudaDevice(target.cuda);
  // An odd count, so that work divides unevenly.
  return OpenCpuDevice(
      {.threads = 3,
       .instruction_set = target.cpu_chooses ? std::nullopt : target.instruction_set,
       .min_weights_for_byte_inputs = target.byte_inputs ? 0 : SIZE_MAX});
}

}  // namespace

void PrintTo(const Target& target, std::ostream* stream) { *stream << target.name; }

std::vector<Target> AllTargets() {
  return {{"cpu_portable", InstructionSet::kPortable},
          {"cpu_avx2", InstructionSet::kAvx2},
          {"cpu_avx_vnni", InstructionSet::kAvxVnni},
          {"cpu_avx512_vnni", InstructionSet::kAvx512Vnni},
          {"cuda_sm90", std::nullopt, {.tier = "sm90"}},
          {"cuda_sm80", std::nullopt, {.tier = "sm80"}},
          {"cuda_sm75", std::nullopt, {.tier = "sm75"}},
          {"cuda_portable", std::nullopt, {.tier = "portable"}}};
}

std::vector<Target> MatMulTargets() {
  std::vector<Target> targets = AllTargets();
  for (const Target& target : AllTargets()) {
    if (!target.instruction_set) continue;
    targets.push_back({target.name + "_byte_inputs", target.instruction_set, {}, true});
  }
  targets.push_back({"cpu_amx_byte_inputs", InstructionSet::kAmx, {}, true});
  targets.push_back({"cuda_sm90_no_cublas", std::nullopt, {.tier = "sm90", .use_cublas = false}});
  targets.push_back({"cuda_sm80_no_cublas", std::nullopt, {.tier = "sm80", .use_cublas = false}});
  targets.push_back({"cuda_sm75_no_cublas", std::nullopt, {.tier = "sm75", .use_cublas = false}});
  return targets;
}

std::vector<Target> SolverTargets() {
  std::vector<Target> targets = AllTargets();
  std::erase_if(targets, [](const Target& target) {
    return target.name.ends_with("_vnni") || target.name == "cuda_sm75";
  });
  targets.push_back(
      {.name = "cpu_best", .instruction_set = InstructionSet::kPortable, .cpu_chooses = true});
  return targets;
}

void DeviceTest::SetUp() {
  // Never destroyed: the CUDA runtime may shut down before static destructors run.
  static auto& opened = *new std::map<std::string, absl::StatusOr<std::unique_ptr<Device>>>;
  const Target& target = GetParam();
  if (!opened.contains(target.name)) opened.emplace(target.name, OpenTarget(target));
  const auto& device = opened.at(target.name);
  if (absl::IsNotFound(device.status()) || absl::IsFailedPrecondition(device.status())) {
    if (!target.instruction_set) FailIfRequiredGpuIsMissing();
    GTEST_SKIP() << device.status();
  }
  ASSERT_TRUE(device.ok()) << device.status();
  device_ = device->get();
}

Device& Oracle() {
  static const std::unique_ptr<Device> oracle = OpenReferenceDevice();
  return *oracle;
}

}  // namespace spillway
