#include "server/http/unsupported_fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace spillway {
namespace {

bool IsWord(const WireJson& value, std::string_view word) {
  return value.is_string() && value.get_ref<const std::string&>() == word;
}

}  // namespace

void RefuseUnsupportedFields(const Fields& fields) {
  fields.Refuse({"suffix", "audio", "web_search_options", "moderation", "cache_salt",
                 "guided_grammar", "guided_whitespace_pattern", "structural_tag", "use_beam_search",
                 "prompt_logprobs", "prompt_embeds", "bad_words", "allowed_token_ids",
                 "truncate_prompt_tokens", "continue_final_message", "chat_template", "documents"});
  if (fields.Integer("best_of").value_or(1) >
      std::max<int64_t>(fields.Integer("n").value_or(1), 1)) {
    fields.Refuse({"best_of"});
  }
  const WireJson* modalities = fields.Find("modalities");
  const auto is_text = [](const WireJson& modality) { return IsWord(modality, "text"); };
  if (modalities != nullptr && !std::all_of(modalities->begin(), modalities->end(), is_text)) {
    fields.Refuse({"modalities"});
  }
}

void RefuseToolFields(const Fields& fields) {
  for (const char* key : {"tools", "functions", "tool_choice", "function_call"}) {
    if (!fields.AsksFor(key)) continue;
    if (IsWord(*fields.Find(key), "none") || IsWord(*fields.Find(key), "auto")) continue;
    fields.Fail(key, "is not supported with a plain prompt; send messages as a chat");
  }
}

void RefuseStatefulFields(const Fields& fields) {
  for (const char* key : {"previous_response_id", "conversation", "prompt"}) {
    if (!fields.AsksFor(key)) continue;
    fields.Fail(key, "is not supported, as this server stores nothing; send all items in input");
  }
  fields.Refuse({"background", "background_options", "context_management"});
  fields.Section("prompt_cache_options").Refuse({"prewarm"});
}

}  // namespace spillway
