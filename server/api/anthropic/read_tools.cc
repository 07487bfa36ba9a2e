#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>
#include <utility>

#include "server/api/anthropic/read_request.h"
#include "server/api/json_text.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

constexpr std::string_view kServerToolSearch = "tool_search_tool";
// The types of the tools that Anthropic's servers run start with these, and most end with a date.
constexpr auto kServerToolTypes = std::to_array<std::string_view>(
    {"web_search", "web_fetch", "code_execution", "advisor", "mcp_toolset", kServerToolSearch});

bool HasToolType(const Fields& tool, std::string_view prefix) {
  return tool.String("type").value_or("").starts_with(prefix);
}

bool IsServerTool(const Fields& tool) {
  return std::ranges::any_of(kServerToolTypes,
                             [&](std::string_view type) { return HasToolType(tool, type); });
}

bool AsksToDefer(const Fields& tool) { return tool.Bool("defer_loading").value_or(false); }

// Only a search that the client runs can lead the model to a deferred tool.
bool ClientFindsTools(const std::vector<Fields>& tools) {
  const auto is_shown = [](const Fields& tool) {
    return !IsServerTool(tool) && !AsksToDefer(tool);
  };
  const auto is_search = [](const Fields& tool) { return HasToolType(tool, kServerToolSearch); };
  return std::ranges::any_of(tools, is_shown) && std::ranges::none_of(tools, is_search);
}

}  // namespace

void OfferedTools::Add(const Fields& tool, bool deferred) {
  if (IsServerTool(tool)) return;
  const std::string type = tool.String("type").value_or("custom");
  if (type != "custom" && !tool.Has("input_schema")) {
    tool.Reject("type", fmt::format("is {}, which only Claude knows; describe the tool with a name "
                                    "and an input_schema",
                                    Printable(type)));
  }
  functions.push_back({.name = tool.RequiredString("name"),
                       .description = tool.String("description"),
                       .parameters = tool.ObjectText("input_schema").value_or(""),
                       .strict = tool.Bool("strict"),
                       .deferred = deferred});
  tool.Require("input_schema", "a JSON Schema");
  std::string& path = paths.emplace_back(tool.PathOf(""));
  path.pop_back();  // the dot before a member
  names.insert(functions.back().name);
  if (deferred) unshown.emplace(functions.back().name, functions.size() - 1);
}

// The definition stands where the tool was found, and not among the others at the prompt's start,
// so loading a tool keeps the cached prefix.
std::string OfferedTools::Announce(const std::string& name) {
  const auto found = unshown.extract(name);
  if (!found) return fmt::format("The tool {} can be called.", name);
  const Tool& tool = functions[found.mapped()];
  return fmt::format(
      R"(This tool can now be called: {{"name": {}, "description": {}, "parameters": {}}})",
      Quote(name), Quote(tool.description.value_or("")), tool.parameters);
}

OfferedTools ReadOfferedTools(const Fields& fields) {
  const std::vector<Fields> entries = fields.Objects("tools");
  const bool may_defer = ClientFindsTools(entries);
  OfferedTools tools;
  for (const Fields& entry : entries) tools.Add(entry, may_defer && AsksToDefer(entry));
  return tools;
}

ToolChoice ReadOfferedChoice(const Fields& fields) {
  using Mode = ToolChoice::Mode;
  const std::optional<Fields> choice = fields.Object("tool_choice");
  if (!choice) return {};
  const std::string type = choice->RequiredString("type");
  const bool parallel = !choice->Bool("disable_parallel_tool_use").value_or(false);
  if (type == "none") return {.mode = Mode::kNone};
  if (type == "any") return {.mode = Mode::kRequired, .parallel = parallel};
  if (type == "tool") {
    return {.mode = Mode::kRequired, .names = {choice->RequiredString("name")}, .parallel = false};
  }
  if (type != "auto") {
    choice->Reject("type", fmt::format("is {}; use auto, any, tool or none", Printable(type)));
  }
  return {.parallel = parallel};
}

}  // namespace spillway
