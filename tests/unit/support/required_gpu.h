#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "kernels/cuda/cuda_device.h"

namespace spillway {

// For a test that is about to skip a CUDA device. With SPILLWAY_TEST_REQUIRE_GPU set, it may skip
// only a tier that the card is too old for.
inline void FailIfRequiredGpuIsMissing() {
  const char* required = std::getenv("SPILLWAY_TEST_REQUIRE_GPU");
  if (required == nullptr || *required == '\0') return;
  static const absl::Status gpu = OpenCudaDevice({}).status();
  ASSERT_TRUE(gpu.ok()) << "SPILLWAY_TEST_REQUIRE_GPU is set, but " << gpu.message();
}

}  // namespace spillway
