#include "server/api/openai/read_conversation.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/openai/read_tools.h"
#include "server/api/read_template_kwargs.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

constexpr std::array<std::string_view, 6> kTextPartTypes = {
    "text", "refusal", "input_text", "output_text", "reasoning_text", "summary_text"};

// Qwen's own examples give such parts no type.
void RefuseUntypedMedia(const Fields& part) {
  if (part.Find("type") != nullptr) return;
  for (const char* media : {"image", "image_url", "video", "video_url", "audio", "audio_url"}) {
    if (part.Find(media) != nullptr) part.Fail(media, "is given, but this server takes text only");
  }
}

PastToolCall ReadPastCall(const Fields& function, std::string id) {
  return {.id = std::move(id),
          .name = function.RequiredText("name"),
          .arguments = ReadArguments(function)};
}

ChatMessage ReadMessage(const Fields& fields) {
  ChatMessage message{.role = fields.RequiredText("role")};
  const bool may_be_empty = message.role == "assistant" || message.role == "function";
  AppendContent(fields, "content", /*required=*/!may_be_empty, message);
  if (message.content.empty()) message.content = fields.Text("refusal").value_or("");
  for (const char* media : {"audio", "images", "videos"}) {
    if (fields.AsksFor(media)) fields.Fail(media, "is given, but this server takes text only");
  }
  message.name = fields.Text("name").value_or("");
  message.reasoning_content = fields.Text("reasoning_content").value_or("");
  // Some clients keep an object under this name.
  const OrderedJson* reasoning = fields.Find("reasoning");
  if (message.reasoning_content.empty() && reasoning != nullptr && reasoning->is_string()) {
    message.reasoning_content = reasoning->get<std::string>();
  }
  message.tool_call_id = fields.Text("tool_call_id").value_or("");
  for (const Fields& call : fields.Objects("tool_calls")) {
    message.tool_calls.push_back(
        ReadPastCall(call.RequiredObject("function"), call.Text("id").value_or("")));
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

}  // namespace

void AppendContent(const Fields& holder, const char* key, bool required, ChatMessage& message) {
  const OrderedJson* content = holder.Find(key);
  if (content == nullptr && !required) return;
  std::string& text = message.content;
  if (content == nullptr || !content->is_array()) {
    text += holder.RequiredText(key);
    return;
  }
  const size_t start = text.size();
  for (const Fields& part : holder.Objects(key)) {
    RefuseUntypedMedia(part);
    const std::string type = part.RequiredText("type");
    if (std::ranges::find(kTextPartTypes, type) == kTextPartTypes.end()) {
      part.Fail("type", fmt::format("is {}, but this server takes text only", Printable(type)));
      break;
    }
    if (text.size() > start) {
      message.part_breaks.push_back(text.size());
      text += '\n';
    }
    text += part.RequiredText(type == "refusal" ? "refusal" : "text");
  }
}

std::string ReadContent(const Fields& holder, const char* key, bool required) {
  ChatMessage message;
  AppendContent(holder, key, required, message);
  return std::move(message.content);
}

Conversation ReadConversation(const Fields& fields) {
  if (fields.Find("messages") == nullptr) fields.Fail("messages", "is missing; send at least one");
  Conversation conversation{
      .messages = ReadMessages(fields),
      .template_kwargs = ReadTemplateKwargs(fields),
      .add_generation_prompt = fields.Bool("add_generation_prompt").value_or(true)};
  ReadChatTools(fields, conversation);
  return conversation;
}

}  // namespace spillway
