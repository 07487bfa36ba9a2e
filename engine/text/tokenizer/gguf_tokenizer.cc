#include "engine/text/tokenizer/gguf_tokenizer.h"

#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/tokenizer/gguf/gguf_source.h"
#include "engine/text/tokenizer/gguf/stop_tokens.h"

namespace spillway {

absl::StatusOr<std::unique_ptr<Tokenizer>> LoadGgufTokenizer(const GgufHeader& header) {
  return Tokenizer::Build([&](TokenizerSource& source) { return ReadGgufSource(header, source); });
}

absl::StatusOr<ChatTemplate> LoadGgufChatTemplate(const GgufHeader& header,
                                                  const SpecialTokens& special_tokens) {
  const auto text = [&](std::string_view key) {
    const auto* found = header.Find<std::string>(key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  };
  return ChatTemplate::FromSources({.plain = text("tokenizer.chat_template"),
                                    .with_tools = text("tokenizer.chat_template.tool_use")},
                                   special_tokens);
}

nlohmann::json GgufGenerationConfig(const GgufHeader& header) {
  nlohmann::json config = {{"eos_token_id", GgufStopTokens(header)}};
  for (const auto& [name, field] : {std::pair("temp", "temperature"),
                                    {"top_k", "top_k"},
                                    {"top_p", "top_p"},
                                    {"min_p", "min_p"},
                                    {"penalty_repeat", "repetition_penalty"}}) {
    const std::string key = std::string("general.sampling.") + name;
    if (const auto* whole = header.Find<int64_t>(key)) config[field] = *whole;
    const auto* real = header.Find<double>(key);
    if (real != nullptr && std::isfinite(*real)) config[field] = *real;
  }
  if (const auto* ids = header.Find<std::vector<int64_t>>("tokenizer.ggml.suppress_tokens")) {
    // llama.cpp passes over ids outside the vocabulary.
    const auto* tokens = header.Find<std::vector<std::string>>("tokenizer.ggml.tokens");
    std::vector<bool> seen(tokens != nullptr ? tokens->size() : 0);
    for (const int64_t id : *ids) {
      if (id < 0 || id >= std::ssize(seen) || seen[id]) continue;
      seen[id] = true;
      config["suppress_tokens"].push_back(id);
    }
  }
  return config;
}

}  // namespace spillway
