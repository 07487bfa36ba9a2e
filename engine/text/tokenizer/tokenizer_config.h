#pragma once

// Reads the special tokens and added tokens that transformers takes from the files beside a
// tokenizer: tokenizer_config.json, special_tokens_map.json, added_tokens.json and config.json.

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "base/json_fields.h"
#include "engine/text/tokenizer/pipeline/added_tokens.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "engine/text/tokenizer/vocabulary.h"

namespace spillway {

// Returns tokenizer_config.json, completed from special_tokens_map.json. If those name no special
// token, as with GPT-2, the result has config.json's bos_token_id and eos_token_id instead.
absl::StatusOr<nlohmann::json> ReadTokenizerConfig(const std::filesystem::path& folder);

// These three add to `config`, and do not overwrite what it already has.
void DeclareAddedToken(int32_t id, std::string_view text, bool special, nlohmann::json& config);
// Declares the tokens of added_tokens.json, if the config is too old to have added_tokens_decoder.
absl::Status DeclareListedTokens(const std::filesystem::path& folder, nlohmann::json& config);
void DefaultSpecialToken(const char* role, std::string_view text, nlohmann::json& config);

// `spellings` is indexed by id.
SpecialTokens ReadSpecialTokens(const nlohmann::json& config,
                                const std::vector<std::string>& spellings);

// Returns the "added_tokens" of tokenizer.json, followed by those that only the config declares.
absl::StatusOr<std::vector<AddedToken>> ReadAddedTokens(const JsonFields& file,
                                                        const JsonFields& config,
                                                        const Vocabulary& model);

}  // namespace spillway
