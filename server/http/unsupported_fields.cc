#include "server/http/unsupported_fields.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

namespace spillway {
namespace {

constexpr std::array kUnsupportedFields = {
    "tools",
    "functions",
    "suffix",
    "audio",
    "web_search_options",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "structured_outputs",
    "use_beam_search",
    "prompt_logprobs",
    "prompt_embeds",
    "bad_words",
    "allowed_token_ids",
    "truncate_prompt_tokens",
    "continue_final_message",
    "chat_template",
    "documents",
};

bool IsWord(const WireJson& value, std::string_view word) {
  return value.is_string() && value.get_ref<const std::string&>() == word;
}

bool AsksForNothing(const WireJson& value) {
  return value.empty() || IsWord(value, "") || (value.is_boolean() && !value.get<bool>());
}

}  // namespace

void RefuseUnsupportedFields(const Fields& fields) {
  const auto refuse = [&](const char* key) {
    fields.Fail(key, "is not supported by this server; leave it out");
  };
  for (const char* key : kUnsupportedFields) {
    const WireJson* value = fields.Find(key);
    if (value != nullptr && !AsksForNothing(*value)) refuse(key);
  }
  for (const char* key : {"tool_choice", "function_call"}) {
    const WireJson* value = fields.Find(key);
    if (value != nullptr && !IsWord(*value, "none") && !IsWord(*value, "auto")) refuse(key);
  }
  const std::optional<Fields> format = fields.Object("response_format");
  if (format && format->Text("type").value_or("text") != "text") refuse("response_format");
  if (fields.Integer("best_of").value_or(1) >
      std::max<int64_t>(fields.Integer("n").value_or(1), 1)) {
    refuse("best_of");
  }
  if (const WireJson* modalities = fields.Find("modalities")) {
    for (const WireJson& modality : *modalities) {
      if (!IsWord(modality, "text")) refuse("modalities");
    }
  }
}

}  // namespace spillway
