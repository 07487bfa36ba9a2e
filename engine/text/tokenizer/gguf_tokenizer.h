#pragma once

// Reads from a GGUF header what other checkpoints keep in tokenizer.json, tokenizer_config.json and
// generation_config.json. No result refers to the header.

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "base/status.h"
#include "engine/checkpoint/gguf/gguf_header.h"
#include "engine/text/chat_template.h"
#include "engine/text/tokenizer/tokenizer.h"

namespace spillway {

// The error is NotFound if the file has no vocabulary or does not say how to split text, so that
// --base can supply a tokenizer.
absl::StatusOr<std::unique_ptr<Tokenizer>> LoadGgufTokenizer(const GgufHeader& header);

// The errors are those of ChatTemplate::Load.
absl::StatusOr<ChatTemplate> LoadGgufChatTemplate(const GgufHeader& header,
                                                  const SpecialTokens& special_tokens);

// Returns an object with the keys of generation_config.json: every token that ends a turn as
// eos_token_id, and the file's sampling defaults, whose ranges the caller checks. It is cheap, and
// builds no tokenizer.
nlohmann::json GgufGenerationConfig(const GgufHeader& header);

}  // namespace spillway
