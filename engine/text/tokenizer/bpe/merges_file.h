#pragma once

#include <filesystem>

#include "engine/text/tokenizer/tokenizer_source.h"

namespace spillway {

// Reads vocab.json and merges.txt. They do not say how text is split into words, so that follows
// from the tokenizer's class in `config`, or else from the model's family.
absl::StatusOr<TokenizerSource> ReadMergesSource(const std::filesystem::path& folder,
                                                 nlohmann::json config);

}  // namespace spillway
