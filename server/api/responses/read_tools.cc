#include "server/api/openai/read_tools.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "engine/text/reply/tool_calls/tool_call_parser.h"
#include "server/api/json_text.h"
#include "server/api/responses/custom_tool.h"
#include "server/api/responses/read_request.h"
#include "server/service/errors.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

// Tools that a provider would run. These are prefixes, since some types have dated versions.
constexpr auto kHostedToolTypes = std::to_array<std::string_view>(
    {"web_search", "x_search", "file_search", "code_interpreter", "image_generation", "mcp",
     "clock", "programmatic_tool_calling"});

bool IsHostedTool(const Fields& tool, const std::string& type) {
  if (type == "tool_search" || type == "video_read") return tool.String("execution") != "client";
  if (type == "shell")
    return tool.Section("environment").String("type").value_or("local") != "local";
  return std::ranges::any_of(kHostedToolTypes,
                             [&](std::string_view start) { return type.starts_with(start); });
}

// The service cannot check this, because it sees only a name joined with its namespace.
bool CheckToolNameLength(const Fields& tool, const std::string& name) {
  if (!name.empty() && name.size() <= kMaxToolNameBytes) return true;
  tool.Reject("name", fmt::format("must have 1 to {} characters", kMaxToolNameBytes));
  return false;
}

Tool ReadBuiltinTool(const Fields& tool, const BuiltinTool& builtin) {
  if (builtin.strict) {
    return {.name = builtin.type,
            .description = builtin.description,
            .parameters = builtin.parameters,
            .strict = true};
  }
  return {.name = builtin.type,
          .description = tool.String("description").value_or(builtin.description),
          .parameters = tool.ObjectText("parameters").value_or(builtin.parameters)};
}

// Clients expect all of a function's fields back, also those that they left out.
std::string EchoFunction(const Tool& tool) {
  return fmt::format(
      R"({{"type":"function","name":{},"description":{},"parameters":{},"strict":{}}})",
      Quote(tool.name), QuoteOrNull(tool.description),
      tool.parameters.empty() ? "null" : tool.parameters, BoolOrNull(tool.strict));
}

class ToolCollector {
 public:
  // Returns what the response repeats of the request's own list.
  std::string AddListed(const Fields& request) {
    std::string echoed;
    for (const Fields& tool : request.Objects("tools")) {
      if (!Add(tool)) continue;
      const bool is_function = tool.String("type").value_or("function") == "function";
      AppendJson(echoed, is_function ? EchoFunction(ReadFunction(DetailsOf(tool, "function")))
                                     : tool.json().dump());
    }
    return echoed;
  }

  // A search may find a tool that is known already. Its newer definition then counts.
  void AddFromItem(const Fields& item) {
    redefines_ = true;
    for (const Fields& tool : item.Objects("tools")) Add(tool);
  }

  ResponseTools Finish() && {
    ResponseTools tools{.functions = std::move(functions_),
                        .catalog = ToolCatalog(std::move(client_tools_))};
    for (size_t i = 0; i < tools.functions.size(); ++i) {
      tools.functions[i].name = tools.catalog.FunctionName(i);
      tools.functions[i].aliases = tools.catalog.Aliases(i);
    }
    return tools;
  }

 private:
  // Returns false if the tool is skipped.
  bool Add(const Fields& tool) {
    const std::string type = tool.String("type").value_or("function");
    if (IsHostedTool(tool, type)) return false;
    if (type == "namespace") {
      AddNamespace(tool);
    } else if (const BuiltinTool* builtin = FindBuiltinTool(type)) {
      Keep(tool, ReadBuiltinTool(tool, *builtin), {.builtin = builtin});
    } else {
      AddFunctionOrCustom(tool, "", "");
    }
    return true;
  }

  void AddNamespace(const Fields& group) {
    const std::string name = group.RequiredString("name");
    if (!CheckToolNameLength(group, name)) return;
    // A namespace's description can be long, so only its first tool carries it.
    std::string preface = group.String("description").value_or("");
    if (!preface.empty()) preface = fmt::format("About the tools of {}: {}\n\n", name, preface);
    for (const Fields& tool : group.Objects("tools")) {
      AddFunctionOrCustom(tool, name, std::exchange(preface, {}));
    }
  }

  void AddFunctionOrCustom(const Fields& tool, const std::string& name_space,
                           const std::string& preface) {
    const std::string type = tool.String("type").value_or("function");
    if (type != "function" && type != "custom") {
      tool.Reject("type", fmt::format("is {}, which cannot be offered to this model; describe the "
                                      "tool as a function",
                                      Printable(type)));
      return;
    }
    const bool custom = type == "custom";
    Tool function = custom ? ReadCustomTool(tool) : ReadFunction(DetailsOf(tool, "function"));
    if (!CheckToolNameLength(tool, function.name)) return;
    if (!preface.empty()) function.description = preface + function.description.value_or("");
    Keep(tool, std::move(function), {.name_space = name_space, .custom = custom});
  }

  void Keep(const Fields& tool, Tool function, ClientTool client_tool) {
    if (functions_.size() > kMaxTools) return;  // the service refuses a list this long
    client_tool.name = function.name;
    client_tool.path = tool.PathOf("");
    client_tool.path.pop_back();  // the dot
    const auto [place, is_new] =
        indices_.try_emplace({client_tool.name_space, client_tool.name}, functions_.size());
    if (is_new || !redefines_) {
      functions_.push_back(std::move(function));
      client_tools_.push_back(std::move(client_tool));
    } else {
      functions_[place->second] = std::move(function);
      client_tools_[place->second] = std::move(client_tool);
    }
  }

  std::vector<Tool> functions_;
  std::vector<ClientTool> client_tools_;
  std::map<std::pair<std::string, std::string>, size_t> indices_;  // by namespace and name
  bool redefines_ = false;
};

std::vector<std::string> NamesInCatalog(const Fields& reference, const ToolCatalog& catalog) {
  const std::string type = reference.String("type").value_or("function");
  if (type == "function" || type == "custom") {
    const Fields details = DetailsOf(reference, "function");
    return {catalog.FunctionName(details.String("namespace").value_or(""),
                                 details.RequiredString("name"))};
  }
  const std::string name_space = type == "namespace" ? reference.RequiredString("name") : "";
  const BuiltinTool* builtin = FindBuiltinTool(type);
  std::vector<std::string> names;
  for (size_t i = 0; i < catalog.tools().size(); ++i) {
    const ClientTool& tool = catalog.tools()[i];
    if (builtin != nullptr ? tool.builtin == builtin
                           : !name_space.empty() && tool.name_space == name_space) {
      names.push_back(catalog.FunctionName(i));
    }
  }
  return names;
}

}  // namespace

ResponseTools ReadResponseTools(const Fields& fields) {
  ToolCollector collector;
  std::string echoed = collector.AddListed(fields);
  if (fields.IsArray("input")) {
    for (const Fields& item : fields.Objects("input")) {
      const std::optional<std::string> type = item.String("type");
      if (type == "additional_tools" || type == "tool_search_output") collector.AddFromItem(item);
    }
  }
  ResponseTools tools = std::move(collector).Finish();
  tools.echoed = std::move(echoed);
  tools.choice = ReadToolChoice(fields, "tool_choice", [&](const Fields& reference) {
    return NamesInCatalog(reference, tools.catalog);
  });
  return tools;
}

}  // namespace spillway
