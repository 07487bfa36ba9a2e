#include "server/service/prompt/template_messages.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/service/errors.h"
#include "server/service/random_ids.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

using TemplateList = TemplateJson::array_t;

constexpr std::array<std::string_view, 6> kRoles = {"system",    "developer", "user",
                                                    "assistant", "tool",      "function"};

absl::Status CheckMessages(const std::vector<ChatMessage>& messages) {
  if (messages.empty() || messages.size() > kMaxMessages) {
    return BadField("messages", "must have 1 to {} entries, not {}", kMaxMessages, messages.size());
  }
  size_t calls = 0;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (std::ranges::find(kRoles, messages[i].role) == kRoles.end()) {
      return BadField(fmt::format("messages[{}].role", i),
                      "is {}; use system, developer, user, assistant or tool",
                      Printable(messages[i].role));
    }
    calls += messages[i].tool_calls.size();
  }
  if (calls > kMaxPastToolCalls) {
    return BadField("messages", "holds {} tool calls, and the limit is {}; drop the oldest", calls,
                    kMaxPastToolCalls);
  }
  return absl::OkStatus();
}

// Templates expect arguments as an object. A model may have written ones that do not parse, and
// those stay text, unless the template can only write an object's members.
absl::StatusOr<TemplateJson> ToolCallForTemplate(const PastToolCall& call, ToolStyle style,
                                                 TemplateJsonReader& reader) {
  absl::StatusOr<TemplateJson> arguments = reader.ReadObject(call.arguments);
  if (absl::IsOutOfRange(arguments.status())) return arguments;
  if (!arguments.ok() && style == ToolStyle::kQwenXml) arguments = TemplateJson::object();
  TemplateJson entry;
  entry["id"] = CallIdForTemplate(call.id, style);
  entry["type"] = "function";
  entry["function"]["name"] = call.name;
  entry["function"]["arguments"] =
      arguments.ok() ? *std::move(arguments) : TemplateJson(call.arguments);
  return entry;
}

// Templates get one string, since many take parts for some roles only.
std::string ContentForTemplate(const ChatMessage& message, std::string_view between_parts) {
  std::string text;
  size_t start = 0;
  for (const size_t part_break : message.part_breaks) {
    text.append(message.content, start, part_break - start).append(between_parts);
    start = part_break + 1;
  }
  text.append(message.content, start);
  return text;
}

absl::StatusOr<TemplateJson> MessageForTemplate(const ChatMessage& message,
                                                const ReplySyntax& syntax,
                                                TemplateJsonReader& reader) {
  const ToolStyle style = syntax.tools.style;
  TemplateJson entry;
  // Some templates read the reasoning under this name, and transformers gives it under both.
  if (!message.reasoning_content.empty()) entry["thinking"] = message.reasoning_content;
  entry["role"] = message.role;
  entry["content"] = ContentForTemplate(message, syntax.between_parts);
  if (!message.name.empty()) entry["name"] = message.name;
  if (!message.reasoning_content.empty()) entry["reasoning_content"] = message.reasoning_content;
  if (!message.tool_call_id.empty()) {
    entry["tool_call_id"] = CallIdForTemplate(message.tool_call_id, style);
  }
  for (const PastToolCall& call : message.tool_calls) {
    SPILLWAY_ASSIGN_OR_RETURN(TemplateJson past, ToolCallForTemplate(call, style, reader));
    entry["tool_calls"].push_back(std::move(past));
  }
  return entry;
}

// Gives each call a message of its own, with its result behind it, as if the model had made the
// calls in turn.
void SpreadCalls(TemplateList& messages) {
  TemplateList spread;
  for (size_t i = 0; i < messages.size();) {
    TemplateJson& message = messages[i++];
    if (!message.contains("tool_calls") || message["tool_calls"].size() < 2) {
      spread.push_back(std::move(message));
      continue;
    }
    const size_t first_result = i;
    std::multimap<std::string, size_t> results;
    for (; i < messages.size() && messages[i]["role"] == "tool"; ++i) {
      results.emplace(messages[i].value("tool_call_id", ""), i);
    }
    TemplateJson calls = std::move(message["tool_calls"]);
    for (TemplateJson& call : calls) {
      const std::string id = call["id"];
      message["tool_calls"] = TemplateJson::array({std::move(call)});
      spread.push_back(std::exchange(message, {{"role", "assistant"}, {"content", ""}}));
      if (const auto result = results.lower_bound(id);
          result != results.end() && result->first == id) {
        spread.push_back(std::exchange(messages[result->second], nullptr));
        results.erase(result);
      }
    }
    for (size_t left = first_result; left < i; ++left) {
      if (!messages[left].is_null()) spread.push_back(std::move(messages[left]));
    }
  }
  messages = std::move(spread);
}

}  // namespace

absl::StatusOr<TemplateJson> MessagesForTemplate(const std::vector<ChatMessage>& messages,
                                                 const ReplySyntax& syntax,
                                                 TemplateJsonReader& reader) {
  SPILLWAY_RETURN_IF_ERROR(CheckMessages(messages));
  TemplateList entries;
  for (const ChatMessage& message : messages) {
    absl::StatusOr<TemplateJson> entry = MessageForTemplate(message, syntax, reader);
    if (!entry.ok()) {
      return BadField(fmt::format("messages[{}].tool_calls", entries.size()), "{}",
                      MessageOf(entry.status()));
    }
    entries.push_back(*std::move(entry));
  }
  if (syntax.one_call_a_message) SpreadCalls(entries);
  return TemplateJson(std::move(entries));
}

}  // namespace spillway
