#include "server/service/conversation.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/service/errors.h"
#include "server/service/json_bounds.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

using TemplateJson = nlohmann::ordered_json;

constexpr std::array<std::string_view, 6> kRoles = {"system",    "developer", "user",
                                                    "assistant", "tool",      "function"};

absl::Status CheckMessages(const std::vector<ChatMessage>& messages) {
  if (messages.empty() || messages.size() > kMaxMessages) {
    return BadField("messages", "must have 1 to {} entries, not {}", kMaxMessages, messages.size());
  }
  for (size_t i = 0; i < messages.size(); ++i) {
    if (std::ranges::find(kRoles, messages[i].role) == kRoles.end()) {
      return BadField(fmt::format("messages[{}].role", i),
                      "is {}; use system, developer, user, assistant or tool",
                      Printable(messages[i].role));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TemplateJson> ParseTemplateObject(const std::string& text, std::string_view param) {
  if (text.empty()) return TemplateJson::object();
  if (const absl::Status bounds = CheckJsonBounds(text, kMaxTemplateJsonValues); !bounds.ok()) {
    return BadField(param, "{}", MessageOf(bounds));
  }
  TemplateJson object = TemplateJson::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) return BadField(param, "must be a JSON object");
  return object;
}

// Templates expect arguments as an object. A model may have written ones that do not parse, and
// those stay text.
TemplateJson ToolCallForTemplate(const PastToolCall& call) {
  TemplateJson function;
  function["name"] = call.name;
  function["arguments"] =
      ParseTemplateObject(call.arguments, "arguments").value_or(TemplateJson(call.arguments));
  TemplateJson entry;
  entry["id"] = call.id;
  entry["type"] = "function";
  entry["function"] = std::move(function);
  return entry;
}

TemplateJson MessageForTemplate(const ChatMessage& message) {
  TemplateJson entry;
  entry["role"] = message.role;
  entry["content"] = message.content;
  if (!message.name.empty()) entry["name"] = message.name;
  if (!message.reasoning_content.empty()) entry["reasoning_content"] = message.reasoning_content;
  if (!message.tool_call_id.empty()) entry["tool_call_id"] = message.tool_call_id;
  for (const PastToolCall& call : message.tool_calls) {
    entry["tool_calls"].push_back(ToolCallForTemplate(call));
  }
  return entry;
}

// Templates do not know the developer role, and many allow one system message only, in first place.
// So a developer message makes all instructions into that one.
TemplateJson MessagesForTemplate(const std::vector<ChatMessage>& messages) {
  const bool folds = std::ranges::any_of(
      messages, [](const ChatMessage& message) { return message.role == "developer"; });
  TemplateJson entries = TemplateJson::array();
  if (folds) entries.push_back(nullptr);
  ChatMessage instructions{.role = "system"};
  for (const ChatMessage& message : messages) {
    if (folds && (message.role == "developer" || message.role == "system")) {
      if (!instructions.content.empty()) instructions.content += "\n\n";
      instructions.content += message.content;
    } else {
      entries.push_back(MessageForTemplate(message));
    }
  }
  if (folds) entries.front() = MessageForTemplate(instructions);
  return entries;
}

}  // namespace

absl::StatusOr<std::string> RenderConversation(const Conversation& conversation,
                                               const ServedModel& model) {
  if (!model.chat_template.ok()) {
    return WithParam(absl::InvalidArgumentError(model.chat_template.status().message()),
                     "messages");
  }
  SPILLWAY_RETURN_IF_ERROR(CheckMessages(conversation.messages));
  SPILLWAY_ASSIGN_OR_RETURN(
      const TemplateJson kwargs,
      ParseTemplateObject(conversation.template_kwargs, "chat_template_kwargs"));
  const TemplateJson messages = MessagesForTemplate(conversation.messages);
  absl::StatusOr<std::string> text =
      model.chat_template->Render({.messages = &messages,
                                   .kwargs = &kwargs,
                                   .add_generation_prompt = conversation.add_generation_prompt});
  if (!text.ok()) return WithParam(text.status(), "messages");
  return text;
}

}  // namespace spillway
