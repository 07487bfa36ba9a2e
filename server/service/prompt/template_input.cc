#include "server/service/prompt/template_input.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "engine/text/reply/tool_calls/tool_call_parser.h"
#include "server/service/errors.h"
#include "server/service/random_ids.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

absl::Status CheckOfferedTool(const Tool& tool, size_t index) {
  if (tool.name.empty() || tool.name.size() > kMaxToolNameBytes ||
      tool.name.find_first_not_of(kToolNameBytes) != std::string::npos) {
    return BadField(FieldPath{"tools", index, "function.name"},
                    "is {}; use 1 to {} letters, digits and characters from _-.:/",
                    Printable(tool.name), kMaxToolNameBytes);
  }
  const size_t bytes = tool.parameters.size() + (tool.description ? tool.description->size() : 0);
  if (bytes > kMaxToolBytes) {
    return BadField(FieldPath{"tools", index},
                    "has {} bytes, and the limit is {}; shorten its description or parameters",
                    bytes, kMaxToolBytes);
  }
  return absl::OkStatus();
}

absl::Status CheckOfferedTools(const std::vector<Tool>& tools, const ToolChoice& choice) {
  if (tools.size() > kMaxTools) {
    return BadField("tools", "has {} entries, and the limit is {}; offer fewer", tools.size(),
                    kMaxTools);
  }
  std::set<std::string_view> names;
  for (size_t i = 0; i < tools.size(); ++i) {
    SPILLWAY_RETURN_IF_ERROR(CheckOfferedTool(tools[i], i));
    if (!names.insert(tools[i].name).second) {
      return BadField(FieldPath{"tools", i, "function.name"},
                      "repeats {}; give each tool a name of its own", Printable(tools[i].name));
    }
  }
  for (const std::string& name : choice.names) {
    if (!names.contains(name)) {
      return BadField("tool_choice", "names {}, which is not among the tools; add it to them",
                      Printable(name));
    }
  }
  if (choice.mode == ToolChoice::Mode::kRequired && tools.empty()) {
    return BadField("tool_choice", "requires a call, but there are no tools; offer at least one");
  }
  return absl::OkStatus();
}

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
      return BadField(FieldPath{"messages", i, "role"},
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

// Claude Code puts a line with this header into its system text, for Anthropic's servers to remove.
// Its value can change with every request, so no prefix past it would ever be found in the cache.
// Proxies carry the line into the other APIs.
constexpr std::string_view kBillingHeader = "x-anthropic-billing-header:";

bool MayHoldBillingHeader(const ChatMessage& message) {
  return message.role == "system" || message.role == "developer";
}

// The header's fields look like `name=value;`. What follows them is the client's own text, since a
// proxy may join the system blocks without a line break.
std::string_view AfterBillingHeader(std::string_view line) {
  if (!line.starts_with(kBillingHeader)) return line;
  std::string_view rest = line.substr(kBillingHeader.size());
  for (bool has_field = false;; has_field = true) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \r\n"), rest.size()));
    const size_t name_end = rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-");
    if (name_end == std::string_view::npos || rest[name_end] != '=') return has_field ? rest : line;
    rest.remove_prefix(std::min(rest.find(';'), rest.size() - 1) + 1);
  }
}

std::string WithoutBillingHeader(std::string_view text) {
  std::string kept;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    kept += AfterBillingHeader(line);
    text.remove_prefix(line.size());
  }
  return kept;
}

// Templates get one string, since many accept a list of parts only for some roles.
std::string ContentForTemplate(const ChatMessage& message, std::string_view between_parts) {
  std::string text;
  std::string_view separator;
  size_t start = 0;
  const auto add_part = [&](size_t end) {
    const std::string_view part = std::string_view(message.content).substr(start, end - start);
    start = end + 1;
    const std::string kept =
        MayHoldBillingHeader(message) ? WithoutBillingHeader(part) : std::string(part);
    if (kept.empty() && !part.empty()) return;
    text.append(std::exchange(separator, between_parts)).append(kept);
  };
  std::ranges::for_each(message.part_breaks, add_part);
  add_part(message.content.size());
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
void SplitParallelCalls(TemplateList& messages) {
  TemplateList split;
  for (size_t i = 0; i < messages.size();) {
    TemplateJson& message = messages[i++];
    if (!message.contains("tool_calls") || message["tool_calls"].size() < 2) {
      split.push_back(std::move(message));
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
      split.push_back(std::exchange(message, {{"role", "assistant"}, {"content", ""}}));
      if (const auto result = results.lower_bound(id);
          result != results.end() && result->first == id) {
        split.push_back(std::exchange(messages[result->second], nullptr));
        results.erase(result);
      }
    }
    for (size_t left = first_result; left < i; ++left) {
      if (!messages[left].is_null()) split.push_back(std::move(messages[left]));
    }
  }
  messages = std::move(split);
}

}  // namespace

absl::StatusOr<TemplateJson> ToolsForTemplate(const Conversation& conversation, ToolStyle style,
                                              TemplateJsonReader& reader) {
  SPILLWAY_RETURN_IF_ERROR(CheckOfferedTools(conversation.tools, conversation.tool_choice));
  TemplateJson entries;
  if (conversation.tool_choice.mode == ToolChoice::Mode::kNone) return entries;
  if (!conversation.tools.empty() && style == ToolStyle::kNone) {
    return BadField("tools",
                    "cannot be used, since the model's chat template has no tool calls in the "
                    "Hermes, Qwen3-Coder, Llama 3 or Mistral style; leave them out, or serve "
                    "with a --chat-template that has");
  }
  for (size_t i = 0; i < conversation.tools.size(); ++i) {
    const Tool& tool = conversation.tools[i];
    if (tool.deferred) continue;
    absl::StatusOr<TemplateJson> parameters = reader.ReadObject(tool.parameters);
    if (!parameters.ok()) {
      return BadField(FieldPath{"tools", i, "function.parameters"}, "{}",
                      MessageOf(parameters.status()));
    }
    TemplateJson& entry = entries.emplace_back();
    entry["type"] = "function";
    TemplateJson& function = entry["function"];
    function["name"] = tool.name;
    if (tool.description) function["description"] = *tool.description;
    if (!tool.parameters.empty()) function["parameters"] = *std::move(parameters);
    if (tool.strict) function["strict"] = *tool.strict;
  }
  return entries;
}

absl::StatusOr<TemplateJson> MessagesForTemplate(const std::vector<ChatMessage>& messages,
                                                 const ReplySyntax& syntax,
                                                 TemplateJsonReader& reader) {
  SPILLWAY_RETURN_IF_ERROR(CheckMessages(messages));
  TemplateList entries;
  for (const ChatMessage& message : messages) {
    absl::StatusOr<TemplateJson> entry = MessageForTemplate(message, syntax, reader);
    if (!entry.ok()) {
      return BadField(FieldPath{"messages", entries.size(), "tool_calls"}, "{}",
                      MessageOf(entry.status()));
    }
    entries.push_back(*std::move(entry));
  }
  if (syntax.one_call_a_message) SplitParallelCalls(entries);
  return TemplateJson(std::move(entries));
}

}  // namespace spillway
