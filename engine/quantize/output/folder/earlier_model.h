#pragma once

#include <filesystem>
#include <vector>

namespace spillway {

// The files that make up the model in a folder: its config, weights, tokenizer and templates. Any
// of them could change a new model there. Everything else is the user's.
std::vector<std::filesystem::path> FilesOfEarlierModel(const std::filesystem::path& folder);

}  // namespace spillway
