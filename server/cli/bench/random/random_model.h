#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/status.h"

namespace spillway {

struct RandomModelOptions {
  std::string shape = "qwen2-7b";  // one of RandomModelShapes()
  std::string format = "gptq";     // one of RandomModelFormats()
  uint64_t seed = 0;               // the files do not depend on `threads`
  int threads = 1;
  // A router logit is N(0, 1) for each token plus skew * N(0, 1) for each expert. From 0 to 4.
  double skew = 0;
  // A larger GGUF model is split into parts, since only one thread at a time can write to a file.
  size_t most_unsplit_bytes = size_t{2} << 30;
};

std::vector<std::string> RandomModelShapes();
std::vector<std::string> RandomModelFormats();

// Writes a complete model folder with random weights, for benchmarks, and returns the size of the
// weights in bytes. `folder` must be absent or empty. A failure leaves no files behind.
absl::StatusOr<size_t> WriteRandomModel(const std::filesystem::path& folder,
                                        const RandomModelOptions& options);

}  // namespace spillway
