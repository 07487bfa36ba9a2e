#include "server/service/prompt/offered_tools.h"

#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "engine/text/reply/calls/call_reader.h"
#include "server/service/errors.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

absl::Status CheckOfferedTool(const Tool& tool, size_t index) {
  if (tool.name.empty() || tool.name.size() > kMaxToolNameBytes ||
      tool.name.find_first_not_of(kToolNameBytes) != std::string::npos) {
    return BadField(fmt::format("tools[{}].function.name", index),
                    "is {}; use 1 to {} letters, digits and characters from _-.:/",
                    Printable(tool.name), kMaxToolNameBytes);
  }
  const size_t bytes = tool.parameters.size() + (tool.description ? tool.description->size() : 0);
  if (bytes > kMaxToolBytes) {
    return BadField(fmt::format("tools[{}]", index),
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
      return BadField(fmt::format("tools[{}].function.name", i),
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
  for (const Tool& tool : conversation.tools) {
    absl::StatusOr<TemplateJson> parameters = reader.ReadObject(tool.parameters);
    if (!parameters.ok()) {
      return BadField(fmt::format("tools[{}].function.parameters", entries.size()), "{}",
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

}  // namespace spillway
