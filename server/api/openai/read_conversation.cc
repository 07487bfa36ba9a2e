#include "server/api/openai/read_conversation.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "server/api/openai/read_tools.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

constexpr std::array<std::string_view, 6> kTextPartTypes = {
    "text", "refusal", "input_text", "output_text", "reasoning_text", "summary_text"};

constexpr std::string_view kTextOnly =
    "images, audio and files are not served; this server takes text only";

bool IsToolOutput(const ChatMessage& message) {
  return message.role == "tool" || message.role == "function";
}

// Qwen's own examples give media no type. Returns the member that holds them, or null.
const char* UntypedMediaOf(const Fields& part) {
  if (part.Has("type")) return nullptr;
  for (const char* media : {"image", "image_url", "video", "video_url", "audio", "audio_url"}) {
    if (part.Has(media)) return media;
  }
  return nullptr;
}

std::string TextOfPart(const Fields& part, bool in_tool_output) {
  const char* media = UntypedMediaOf(part);
  const std::string type = media != nullptr ? media : part.RequiredString("type");
  if (std::ranges::count(kTextPartTypes, type) > 0) {
    return part.RequiredString(type == "refusal" ? "refusal" : "text");
  }
  if (in_tool_output) return NoteOnPartLeftOut(type);
  part.Reject(
      media != nullptr ? media : "type",
      fmt::format("is {}, but {}", media != nullptr ? "given" : Printable(type), kTextOnly));
  return "";
}

PastToolCall ReadPastCall(const Fields& function, std::string id) {
  return {.id = std::move(id),
          .name = function.RequiredString("name"),
          .arguments = ReadArguments(function)};
}

ChatMessage ReadMessage(const Fields& fields) {
  ChatMessage message{.role = fields.RequiredString("role")};
  const bool may_be_empty = message.role == "assistant" || message.role == "function";
  AppendContent(fields, "content", /*required=*/!may_be_empty, message);
  if (message.content.empty()) message.content = fields.String("refusal").value_or("");
  for (const char* media : {"audio", "images", "videos"}) {
    if (!fields.AsksFor(media)) continue;
    if (!IsToolOutput(message)) fields.Reject(media, fmt::format("is given, but {}", kTextOnly));
    message.content += (message.content.empty() ? "" : "\n") + NoteOnPartLeftOut(media);
  }
  message.name = fields.String("name").value_or("");
  message.reasoning_content = fields.String("reasoning_content").value_or("");
  // Some clients keep an object under this name.
  if (message.reasoning_content.empty() && fields.IsString("reasoning")) {
    message.reasoning_content = fields.RequiredString("reasoning");
  }
  message.tool_call_id = fields.String("tool_call_id").value_or("");
  for (const Fields& call : fields.Objects("tool_calls")) {
    message.tool_calls.push_back(
        ReadPastCall(call.RequiredObject("function"), call.String("id").value_or("")));
  }
  return message;
}

// Templates know tool calls only, so a legacy call and its result become those. Their id depends
// on their place alone, which keeps the prompt's prefix the same from turn to turn.
std::vector<ChatMessage> ReadMessages(const Fields& fields) {
  std::vector<ChatMessage> messages;
  std::string legacy_id;
  for (const Fields& entry : fields.Objects("messages")) {
    ChatMessage& message = messages.emplace_back(ReadMessage(entry));
    if (entry.AsksFor("function_call") && message.tool_calls.empty()) {
      legacy_id = fmt::format("call{:05}", messages.size());
      message.tool_calls.push_back(ReadPastCall(entry.RequiredObject("function_call"), legacy_id));
    } else if (message.role == "function" && !legacy_id.empty()) {
      message.role = "tool";
      message.tool_call_id = legacy_id;
    }
  }
  return messages;
}

// Returns nothing if the field is a plain switch.
std::optional<Fields> SettingsUnder(const Fields& fields, const char* key) {
  return fields.IsBool(key) ? std::nullopt : fields.Object(key);
}

std::optional<std::string> ReadEffort(const Fields& fields) {
  if (const std::optional<Fields> reasoning = SettingsUnder(fields, "reasoning")) {
    if (auto effort = reasoning->String("effort")) return effort;
  }
  // Ollama's `think` is either a level or a switch.
  return fields.String(fields.IsString("think") ? "think" : "reasoning_effort");
}

std::optional<bool> ReadThinkingSwitch(const Fields& fields) {
  for (const char* key : {"reasoning", "thinking"}) {
    const std::optional<Fields> settings = SettingsUnder(fields, key);
    if (!settings && fields.Has(key)) return fields.Bool(key);
    if (!settings) continue;
    if (const auto enabled = settings->Bool("enabled")) return enabled;
    if (const auto type = settings->String("type")) return type != "disabled";
    // To OpenRouter, a budget asks for reasoning.
    if (settings->Integer("max_tokens") > 0 && !settings->Has("effort")) return true;
  }
  const bool has_think_switch = fields.Has("think") && !fields.IsString("think");
  return fields.Bool(has_think_switch ? "think" : "enable_thinking");
}

}  // namespace

std::string NoteOnPartLeftOut(std::string_view type) {
  return fmt::format("[{} left out: this model reads only text]", type);
}

void AppendContent(const Fields& holder, const char* key, bool required, ChatMessage& message) {
  if (!holder.Has(key) && !required) return;
  std::string& text = message.content;
  if (!holder.IsArray(key)) {
    text += holder.RequiredString(key);
    return;
  }
  const size_t start = text.size();
  for (const Fields& part : holder.Objects(key)) {
    if (text.size() > start) {
      message.part_breaks.push_back(text.size());
      text += '\n';
    }
    text += TextOfPart(part, IsToolOutput(message));
  }
}

std::string ReadContent(const Fields& holder, const char* key, bool required) {
  ChatMessage message;
  AppendContent(holder, key, required, message);
  return std::move(message.content);
}

std::string ReadTemplateKwargs(const Fields& fields) {
  OrderedJson kwargs = OrderedJson::object();
  if (fields.Object("chat_template_kwargs")) kwargs = fields.Value("chat_template_kwargs");
  auto& members = kwargs.get_ref<OrderedJson::object_t&>();
  if (const std::optional<std::string> effort = ReadEffort(fields)) {
    std::erase_if(members, [](const auto& member) { return member.first == "reasoning_effort"; });
    members.emplace("reasoning_effort", *effort);
  }
  const std::optional<bool> thinks = ReadThinkingSwitch(fields);
  if (thinks && members.Find("enable_thinking") == nullptr) {
    members.emplace("enable_thinking", *thinks);
  }
  return kwargs.dump();
}

void ReadTemplateOptions(const Fields& fields, Conversation& conversation) {
  conversation.template_kwargs = ReadTemplateKwargs(fields);
  // As in transformers, it may name the member of the message that is continued.
  constexpr const char* kContinue = "continue_final_message";
  if (fields.IsString(kContinue)) {
    const std::string member = fields.RequiredString(kContinue);
    conversation.continue_final_message = !member.empty();
    conversation.continues_reasoning =
        member == "reasoning_content" || member == "reasoning" || member == "thinking";
    if (!member.empty() && member != "content" && !conversation.continues_reasoning) {
      fields.Reject(kContinue,
                    fmt::format("is {}; use true or reasoning_content", Printable(member)));
    }
  } else if (fields.AsksFor(kContinue)) {
    conversation.continue_final_message = fields.Bool(kContinue).value_or(false);
  }
  conversation.add_generation_prompt =
      fields.Bool("add_generation_prompt").value_or(!conversation.continue_final_message);
}

Conversation ReadConversation(const Fields& fields) {
  fields.Require("messages", "at least one");
  Conversation conversation{.messages = ReadMessages(fields)};
  ReadTemplateOptions(fields, conversation);
  ReadChatTools(fields, conversation);
  return conversation;
}

}  // namespace spillway
