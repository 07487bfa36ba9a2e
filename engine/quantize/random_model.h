#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "kernels/api/status.h"

namespace spillway {

struct RandomModelOptions {
  std::string shape = "qwen2-7b";  // one of RandomModelShapes()
  std::string format = "gptq";     // one of RandomModelFormats()
  uint64_t seed = 0;               // the files do not depend on `threads`
  int threads = 1;
};

std::vector<std::string> RandomModelShapes();   // qwen2-7b, qwen2.5-1.5b, tiny
std::vector<std::string> RandomModelFormats();  // gptq, gptq-act-order, awq

// Writes a complete model folder with random 4-bit weights, for benchmarks, and returns the size of
// the weights in bytes. `folder` must be absent or empty. A failure leaves no files behind.
absl::StatusOr<size_t> WriteRandomModel(const std::filesystem::path& folder,
                                        const RandomModelOptions& options);

}  // namespace spillway
