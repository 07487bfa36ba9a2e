#pragma once

#include <filesystem>

#include "engine/text/tokenizer/tokenizer_source.h"

namespace spillway {

// Reads a tokenizer.model, with the settings that transformers' LlamaTokenizer takes from `config`.
absl::StatusOr<TokenizerSource> ReadPieceSource(const std::filesystem::path& path,
                                                nlohmann::json config);

}  // namespace spillway
