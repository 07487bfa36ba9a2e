#include "server/http/read_conversation.h"

#include <nlohmann/json.hpp>

#include "server/service/errors.h"

namespace spillway {
namespace {

std::string RequiredText(const Fields& fields, const char* key) {
  if (fields.Find(key) == nullptr) fields.Fail(key, "is missing; send a string");
  return fields.Text(key).value_or("");
}

std::string ReadContent(const Fields& message, bool required) {
  const WireJson* content = message.Find("content");
  if (content == nullptr && !required) return "";
  if (content == nullptr || !content->is_array()) return RequiredText(message, "content");
  std::string text;
  for (const Fields& part : message.Objects("content")) {
    const std::string type = RequiredText(part, "type");
    if (type != "text" && type != "refusal") {
      part.Fail("type", fmt::format("is {}, but this server takes text only", Printable(type)));
      break;
    }
    if (!text.empty()) text += '\n';
    text += RequiredText(part, type.c_str());
  }
  return text;
}

PastToolCall ReadToolCall(const Fields& call) {
  const std::optional<Fields> function = call.Object("function");
  if (!function) {
    call.Fail("function", "is missing; send its name and arguments");
    return {};
  }
  const WireJson* arguments = function->Find("arguments");
  return {.id = call.Text("id").value_or(""),
          .name = RequiredText(*function, "name"),
          .arguments = arguments != nullptr && arguments->is_object()
                           ? arguments->dump()
                           : function->Text("arguments").value_or("")};
}

ChatMessage ReadMessage(const Fields& fields) {
  ChatMessage message{.role = RequiredText(fields, "role")};
  message.content = ReadContent(fields, /*required=*/message.role != "assistant");
  message.name = fields.Text("name").value_or("");
  message.reasoning_content = fields.Text("reasoning_content").value_or("");
  message.tool_call_id = fields.Text("tool_call_id").value_or("");
  for (const Fields& call : fields.Objects("tool_calls")) {
    message.tool_calls.push_back(ReadToolCall(call));
  }
  return message;
}

std::string ReadTemplateKwargs(const Fields& fields) {
  WireJson kwargs = WireJson::object();
  if (fields.Object("chat_template_kwargs")) kwargs = *fields.Find("chat_template_kwargs");
  if (const auto effort = fields.Text("reasoning_effort")) kwargs["reasoning_effort"] = *effort;
  return kwargs.dump();
}

}  // namespace

Conversation ReadConversation(const Fields& fields) {
  if (fields.Find("messages") == nullptr) fields.Fail("messages", "is missing; send at least one");
  Conversation conversation{
      .template_kwargs = ReadTemplateKwargs(fields),
      .add_generation_prompt = fields.Bool("add_generation_prompt").value_or(true)};
  for (const Fields& message : fields.Objects("messages")) {
    conversation.messages.push_back(ReadMessage(message));
  }
  return conversation;
}

}  // namespace spillway
