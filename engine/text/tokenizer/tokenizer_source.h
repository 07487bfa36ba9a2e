#pragma once

// Reads a tokenizer from tokenizer.json, from SentencePiece's tokenizer.model, or from vocab.json
// with merges.txt. The last two are translated into the components of tokenizer.json.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fields.h"
#include "engine/text/tokenizer/pipeline/added_tokens.h"
#include "engine/text/tokenizer/vocabulary.h"

namespace spillway {

struct TokenizerSource {  // NOLINT(bugprone-exception-escape): from nlohmann's destructor
  // The reader records a field of the wrong type in `fault`.
  JsonFields Fields(const nlohmann::json& object) { return JsonFields(object, &fault); }

  std::unique_ptr<const Vocabulary> vocabulary;
  nlohmann::json components;  // as in tokenizer.json, whose "model" is `vocabulary`
  nlohmann::json config;      // as in tokenizer_config.json
  // Whether the config's add_bos_token and add_eos_token override the post-processor.
  bool config_sets_bos_and_eos = true;
  // If set, these replace the added tokens of `components` and `config`.
  std::optional<std::vector<AddedToken>> added_tokens;
  std::vector<std::pair<int32_t, std::string>> exact_bytes;  // of tokens that bypass the decoder
  // Whether a chat gets the BOS that its template leaves out. llama.cpp adds it, so the templates
  // of GGUF files may rely on that.
  bool chats_start_with_bos = false;
  std::optional<JsonFields::Fault> fault;
};

// Malformed JSON may also make these two throw json::exception.

// `source.config` must have been set.
absl::Status ParseTokenizerJson(std::string_view text, TokenizerSource& source);
// Reads the first of the three formats that the folder has. The error is NotFound if it has none.
absl::Status ReadTokenizerSource(const std::filesystem::path& folder, TokenizerSource& source);

}  // namespace spillway
