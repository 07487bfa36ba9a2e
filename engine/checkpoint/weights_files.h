#pragma once

#include <filesystem>
#include <vector>

#include "kernels/api/status.h"

namespace spillway {

// The safetensors files of one copy of the weights; they need not exist. `path` is a folder, a
// weights file, any one of a set of numbered shards, or an index.
absl::StatusOr<std::vector<std::filesystem::path>> ListWeightsFiles(
    const std::filesystem::path& path);

}  // namespace spillway
