#include "engine/text/chat_template.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/json_fields.h"
#include "engine/text/jinja/template.h"
#include "engine/text/jinja/values/containers.h"
#include "engine/text/jinja/values/json.h"
#include "engine/text/jinja/values/strings.h"
#include "engine/text/text_file.h"

namespace spillway {
namespace {

absl::Status ReadIfPresent(const std::filesystem::path& file, std::optional<std::string>& source) {
  absl::StatusOr<std::string> text = ReadTextFile(file);
  if (absl::IsNotFound(text.status())) return absl::OkStatus();
  SPILLWAY_ASSIGN_OR_RETURN(source, std::move(text));
  return absl::OkStatus();
}

// "chat_template" is a string, or a list of {"name", "template"}.
TemplateSources SourcesInConfig(const nlohmann::json& setting) {
  TemplateSources sources;
  if (setting.is_string()) sources.plain = setting.get<std::string>();
  if (!setting.is_array()) return sources;
  for (const nlohmann::json& entry : setting) {
    const JsonFields fields(entry);
    if (!fields.IsString("template")) continue;
    if (fields.String("name") == "default") sources.plain = fields.String("template");
    if (fields.String("name") == "tool_use") sources.with_tools = fields.String("template");
  }
  return sources;
}

absl::StatusOr<TemplateSources> FindSources(const std::filesystem::path& folder) {
  TemplateSources sources;
  SPILLWAY_RETURN_IF_ERROR(ReadIfPresent(folder / "chat_template.jinja", sources.plain));
  SPILLWAY_RETURN_IF_ERROR(
      ReadIfPresent(folder / "additional_chat_templates/tool_use.jinja", sources.with_tools));
  for (const char* name : {"chat_template.json", "tokenizer_config.json"}) {
    if (sources.plain) break;
    const auto settings = ReadJsonSettings(folder / name);
    if (!settings.ok()) return settings.status();
    sources = SourcesInConfig(JsonFields(*settings).Value("chat_template"));
  }
  return sources;
}

absl::Status UnusableTemplate(const absl::Status& cause) {
  return InvalidArgument("the chat template cannot be used ({}); give another with --chat-template",
                         MessageOf(cause));
}

bool IsGiven(const nlohmann::ordered_json* json) { return json != nullptr && !json->is_null(); }

using jinja::Value;
using Markers = std::span<const std::string_view>;

// Converts a string or a list of parts. Any of `markers` in it counts as written by the template.
Value ContentValue(Value content, Markers markers);

// Converts a message or a part. Its role or type counts as written by the template, because
// templates build tokens such as <|user|> from it.
Value MessageOrPartValue(const Value& record, Markers markers) {
  if (!record.is_dict()) return record;
  jinja::Dict entries = record.dict();
  for (auto& [key, value] : entries) {
    const std::string& name = key.string();
    if (name == "content" || name == "text") {
      value = ContentValue(value, markers);
    } else if ((name == "role" || name == "type") && value.is_string()) {
      value = Value::String(value.string());
    }
  }
  return Value::FromDict(std::move(entries));
}

Value ContentValue(Value content, Markers markers) {
  if (content.is_list()) {
    jinja::List parts = content.list();
    for (Value& part : parts) part = MessageOrPartValue(part, markers);
    return Value::FromList(std::move(parts));
  }
  for (const std::string_view marker : markers) {
    if (!content.is_string() || jinja::FindText(content.string(), marker) == SIZE_MAX) continue;
    const TracedText own(std::string(marker), Origin::kTemplate);
    content = Value::String(jinja::Replace(content.traced(), marker, own, -1));
  }
  return content;
}

// Builds the `messages` variable, whose text counts as written by the client. Throws jinja::Error.
Value MessagesValue(const nlohmann::ordered_json& messages, Markers reply_markers) {
  jinja::List values = jinja::FromJson(messages, Origin::kClient).list();
  for (Value& message : values) {
    const Value role = jinja::GetItem(message, Value::String("role"));
    const bool is_reply = role.is_string() && role.string() == "assistant";
    message = MessageOrPartValue(message, is_reply ? reply_markers : Markers());
  }
  return Value::FromList(std::move(values));
}

}  // namespace

struct ChatTemplate::Parts {
  static absl::StatusOr<ChatTemplate> Assemble(TemplateSources sources,
                                               const SpecialTokens& special_tokens) {
    auto parts = std::make_shared<Parts>();
    parts->plain = jinja::Template::Parse(std::move(sources.plain).value_or(""));
    if (!parts->plain.ok()) return UnusableTemplate(parts->plain.status());
    parts->with_tools =
        sources.with_tools ? jinja::Template::Parse(*std::move(sources.with_tools)) : parts->plain;
    parts->special_tokens = special_tokens;
    ChatTemplate assembled(parts);
    parts->reply_syntax = DetectReplySyntax(assembled);
    return assembled;
  }

  absl::StatusOr<jinja::Template> plain;
  absl::StatusOr<jinja::Template> with_tools;  // if unusable, only requests with tools fail
  SpecialTokens special_tokens;
  ReplySyntax reply_syntax;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

absl::StatusOr<ChatTemplate> ChatTemplate::Load(const std::filesystem::path& folder,
                                                const SpecialTokens& special_tokens) {
  absl::StatusOr<TemplateSources> sources = FindSources(folder);
  if (!sources.ok()) return UnusableTemplate(sources.status());
  return FromSources(*std::move(sources), special_tokens);
}

absl::StatusOr<ChatTemplate> ChatTemplate::FromSources(TemplateSources sources,
                                                       const SpecialTokens& special_tokens) {
  if (sources.plain.value_or("").empty()) {
    return absl::NotFoundError(
        "the model has no chat template; use completions, or give one with --chat-template");
  }
  return Parts::Assemble(std::move(sources), special_tokens);
}

absl::StatusOr<ChatTemplate> ChatTemplate::LoadFile(const std::filesystem::path& file,
                                                    const SpecialTokens& special_tokens) {
  absl::StatusOr<std::string> source = ReadTextFile(file);
  if (!source.ok()) return InvalidArgument("--chat-template: {}", MessageOf(source.status()));
  // A tokenizer_config.json would parse as a template, and put the whole file into each prompt.
  if (ParseJsonSettings(*source, "").ok() || nlohmann::json::accept(*source)) {
    return InvalidArgument("--chat-template: {} is JSON; save the Jinja text alone in a file",
                           file.string());
  }
  return Parse(*std::move(source), special_tokens);
}

absl::StatusOr<ChatTemplate> ChatTemplate::Parse(std::string source,
                                                 const SpecialTokens& special_tokens) {
  return Parts::Assemble({.plain = std::move(source)}, special_tokens);
}

absl::StatusOr<TracedText> ChatTemplate::RenderTraced(const ChatInput& input) const {
  SPILLWAY_CHECK(input.messages != nullptr);
  const auto& chosen = IsGiven(input.tools) ? parts_->with_tools : parts_->plain;
  if (!chosen.ok()) return UnusableTemplate(chosen.status());
  if (IsGiven(input.kwargs) && !input.kwargs->is_object()) {
    return InvalidArgument("chat_template_kwargs must be an object");
  }
  return chosen->Render([&] {
    jinja::Dict variables;
    const auto set = [&](std::string_view name, Value value) {
      variables.emplace_back(Value::String(name), std::move(value));
    };
    set("documents", Value::None());
    for (const auto& [role, text] : parts_->special_tokens) set(role, Value::String(text));
    if (IsGiven(input.kwargs)) {
      const Value kwargs = jinja::FromJson(*input.kwargs, Origin::kClient);
      variables.insert(variables.end(), kwargs.dict().begin(), kwargs.dict().end());
    }
    set("messages", MessagesValue(*input.messages, input.reply_markers));
    set("tools",
        IsGiven(input.tools) ? jinja::FromJson(*input.tools, Origin::kClient) : Value::None());
    set("add_generation_prompt", Value::Bool(input.add_generation_prompt));
    return variables;
  });
}

absl::StatusOr<std::string> ChatTemplate::Render(const ChatInput& input) const {
  SPILLWAY_ASSIGN_OR_RETURN(const TracedText text, RenderTraced(input));
  return text.str();
}

const std::string& ChatTemplate::source(bool with_tools) const {
  return (with_tools && parts_->with_tools.ok() ? parts_->with_tools : parts_->plain)->source();
}

const ReplySyntax& ChatTemplate::reply_syntax() const { return parts_->reply_syntax; }

}  // namespace spillway
