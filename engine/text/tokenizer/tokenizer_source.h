#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <string_view>

#include "engine/text/tokenizer/vocabulary.h"

namespace spillway {

// A tokenizer in the terms of tokenizer.json, whichever files it came from. The functions here
// throw json::exception for a value of the wrong type, which Tokenizer catches.
struct TokenizerSource {  // NOLINT(bugprone-exception-escape): from nlohmann's destructor
  std::unique_ptr<const Vocabulary> vocabulary;
  nlohmann::json components;   // as tokenizer.json, apart from "model"
  nlohmann::json config;       // as tokenizer_config.json
  bool obeys_switches = true;  // add_bos_token and add_eos_token override the post-processor
};

absl::StatusOr<TokenizerSource> ParseTokenizerJson(std::string_view text, nlohmann::json config);

// Reads the first that the folder has: tokenizer.json, tokenizer.model, or vocab.json with
// merges.txt. The error is NotFound if it has none.
absl::StatusOr<TokenizerSource> ReadTokenizerSource(const std::filesystem::path& folder);

}  // namespace spillway
