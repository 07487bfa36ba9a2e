#pragma once

// What transformers adds to tokenizer.json from the files beside it.

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "engine/text/tokenizer/pipeline/added_tokens.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "engine/text/tokenizer/vocabulary.h"

namespace spillway {

// tokenizer_config.json, completed from special_tokens_map.json. If they name no special token, as
// GPT-2's do not, the result has config.json's bos_token_id and eos_token_id instead.
absl::StatusOr<nlohmann::json> ReadTokenizerConfig(const std::filesystem::path& folder);

// Each of these three leaves alone what `config` has already.
void DeclareAddedToken(int32_t id, std::string_view text, bool special, nlohmann::json& config);
// Those of added_tokens.json, where the config is too old to have added_tokens_decoder.
absl::Status DeclareListedTokens(const std::filesystem::path& folder, nlohmann::json& config);
void DefaultSpecialToken(const char* role, std::string_view text, nlohmann::json& config);

// `spellings` is indexed by id.
SpecialTokens ReadSpecialTokens(const nlohmann::json& config,
                                const std::vector<std::string>& spellings);

// Those of tokenizer.json's "added_tokens", then those that only the config declares.
absl::StatusOr<std::vector<AddedToken>> ReadAddedTokens(const nlohmann::json& listed,
                                                        const nlohmann::json& config,
                                                        const Vocabulary& model);

}  // namespace spillway
