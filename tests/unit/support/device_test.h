#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "kernels/cpu/cpu_device.h"
#include "kernels/cuda/cuda_device.h"

namespace spillway {

struct Target {
  std::string name;
  std::optional<InstructionSet> instruction_set;  // set for the CPU
  CudaOptions cuda;
  bool byte_inputs = false;  // the CPU rounds inputs to 8 bits, however small a matrix is
  bool cpu_chooses = false;  // the instruction set is only the least that is needed
};

void PrintTo(const Target& target, std::ostream* stream);

std::vector<Target> AllTargets();
std::vector<Target> MatMulTargets();  // also with byte inputs, and without cuBLAS
std::vector<Target> SolverTargets();  // one for each way in which a solver works

// Skips where the machine lacks the target. Each device is opened once a process.
class DeviceTest : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] static bool on_cpu() { return GetParam().instruction_set.has_value(); }

 private:
  Device* device_ = nullptr;
};

Device& Oracle();

}  // namespace spillway
