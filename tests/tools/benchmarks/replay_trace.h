#pragma once

#include <filesystem>
#include <vector>

#include "base/status.h"

namespace spillway {

// The experts that each decoded token of one stream chose.
struct RecordedRouting {
  using Token = std::vector<std::vector<int>>;  // [layer][choice], by rising id

  std::vector<Token> tokens;
  int layers = 0;
  int experts = 0;  // one more than the highest id
};

// Reads JSON lines like {"tok": 1, "layers": [[3, 7], [0, 2]]}, or CSV whose columns start with
// turn,phase,step,layer,slot,expert, of which phase 1 is decoding. Lines with # first are comments.
absl::StatusOr<RecordedRouting> ReadRecordedRouting(const std::filesystem::path& path);

}  // namespace spillway
