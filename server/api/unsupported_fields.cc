#include "server/api/unsupported_fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/service/errors.h"

namespace spillway {
namespace {

bool IsWord(const OrderedJson& value, std::string_view word) {
  return value.is_string() && value.get_ref<const std::string&>() == word;
}

// Ollama's options that only say how to run the model.
constexpr auto kRunnerOptions =
    std::to_array<std::string_view>({"num_ctx", "num_keep", "num_batch", "num_gpu", "main_gpu",
                                     "num_thread", "numa", "low_vram", "use_mmap", "use_mlock"});

// The native APIs of Ollama, TGI and SGLang keep their settings in an object.
void RefuseNestedSettings(const Fields& fields, const char* key) {
  if (!fields.IsObject(key)) return;
  for (const auto& [name, value] : fields.Value(key).get_ref<const OrderedJson::object_t&>()) {
    if (value.is_null() || std::ranges::count(kRunnerOptions, name) > 0) continue;
    fields.Reject(key, fmt::format("holds {}, which is not read there; send it beside model",
                                   Printable(name)));
    return;
  }
}

// This server always separates reasoning and tool calls from the content.
void RefuseOtherReplyLayouts(const Fields& fields) {
  for (const char* key : {"separate_reasoning", "include_reasoning", "parse_tool_calls"}) {
    if (!fields.Bool(key).value_or(true)) fields.Reject(key, "cannot be false here; leave it out");
  }
  const std::string format = fields.String("reasoning_format").value_or("auto");
  if (format != "auto" && format != "deepseek") fields.Refuse({"reasoning_format"});
}

void RefuseForeignSettings(const Fields& fields, std::string_view own_field) {
  for (const char* key : {"grammar", "ebnf"}) {
    if (!fields.AsksFor(key)) continue;
    fields.Reject(key, "is not supported by this server; use json_schema, regex or guided_choice");
  }
  for (const char* key : kForeignSettings) {
    if (key != own_field) fields.Refuse({key});
  }
  for (const ForeignNumber& number : kForeignNumbers) {
    const std::optional<double> value = fields.Number(number.name);
    if (value && !number.IsOff(*value)) fields.Refuse({number.name});
  }
  for (const char* key : {"options", "parameters", "sampling_params"}) {
    RefuseNestedSettings(fields, key);
  }
  RefuseOtherReplyLayouts(fields);
}

}  // namespace

void RefuseUnsupportedFields(const Fields& fields, std::string_view own_field) {
  fields.Refuse({"audio", "web_search_options", "moderation", "guided_grammar",
                 "guided_whitespace_pattern", "structural_tag", "use_beam_search",
                 "prompt_logprobs", "prompt_embeds", "bad_words", "allowed_token_ids",
                 "truncate_prompt_tokens", "chat_template", "documents"});
  if (fields.Integer("best_of").value_or(1) >
      std::max<int64_t>(fields.Integer("n").value_or(1), 1)) {
    fields.Refuse({"best_of"});
  }
  const OrderedJson& modalities = fields.Value("modalities");
  const auto is_text = [](const OrderedJson& modality) { return IsWord(modality, "text"); };
  if (!std::all_of(modalities.begin(), modalities.end(), is_text)) fields.Refuse({"modalities"});
  RefuseForeignSettings(fields, own_field);
}

void RefuseChatFields(const Fields& fields) {
  constexpr std::string_view kNeedsChat =
      "is not supported with a plain prompt; send messages as a chat";
  for (const char* key :
       {"tools", "functions", "tool_choice", "function_call", "continue_final_message"}) {
    if (!fields.AsksFor(key)) continue;
    if (IsWord(fields.Value(key), "none") || IsWord(fields.Value(key), "auto")) continue;
    fields.Reject(key, kNeedsChat);
  }
}

}  // namespace spillway
