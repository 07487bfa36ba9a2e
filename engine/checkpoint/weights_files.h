#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/status.h"

namespace spillway {

struct WeightsFile {
  std::filesystem::path path;
  std::vector<std::string> indexed_names;  // of the tensors that an index places in it

  [[nodiscard]] bool is_safetensors() const { return path.extension() == ".safetensors"; }
};

// The safetensors or torch files of one copy of the weights; they need not exist. `path` is a
// folder, a weights file, any one of a set of numbered shards, or an index.
absl::StatusOr<std::vector<WeightsFile>> ListWeightsFiles(const std::filesystem::path& path);

// Whether the folder has a PEFT adapter, which transformers would apply to the model there.
bool HoldsAdapter(const std::filesystem::path& folder);

}  // namespace spillway
