#include "server/api/openai/read_tools.h"

#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "absl/strings/strip.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

using ChoiceMode = ToolChoice::Mode;

bool IsFunctionTool(const Fields& tool) {
  return tool.String("type").value_or("function") == "function";
}

std::vector<std::string> NamesOfFunction(const Fields& reference) {
  if (!IsFunctionTool(reference)) return {};
  return {DetailsOf(reference, "function").RequiredString("name")};
}

ChoiceMode ReadChoiceMode(const Fields& fields, const char* key) {
  const std::string mode = fields.String(key).value_or("auto");
  if (mode == "none") return ChoiceMode::kNone;
  if (mode == "required") return ChoiceMode::kRequired;
  if (mode != "auto") {
    fields.Reject(key, fmt::format("is {}; use auto, none or required", Printable(mode)));
  }
  return ChoiceMode::kAuto;
}

ToolChoice ReadAllowedTools(const Fields& allowed, const NamesOfTools& names_of) {
  ToolChoice choice{.mode = ReadChoiceMode(allowed, "mode")};
  std::set<std::string> seen;
  const std::vector<Fields> tools = allowed.Objects("tools");
  if (tools.size() > kMaxTools) {
    allowed.Reject("tools", fmt::format("has more than {} entries; list fewer", kMaxTools));
    return choice;
  }
  for (const Fields& tool : tools) {
    for (const std::string& name : names_of(tool)) {
      if (seen.insert(name).second) choice.names.push_back(name);
    }
  }
  if (!choice.names.empty()) return choice;
  if (choice.mode == ChoiceMode::kRequired) {
    allowed.Reject("tools", "lists no function, but a call is required; list at least one");
  }
  return {.mode = ChoiceMode::kNone};
}

ToolChoice ReadChoiceObject(const Fields& choice, const NamesOfTools& names_of) {
  const std::string type = choice.String("type").value_or("function");
  if (type == "allowed_tools") {
    return ReadAllowedTools(DetailsOf(choice, "allowed_tools"), names_of);
  }
  std::vector<std::string> names = names_of(choice);
  if (names.empty()) {
    choice.Reject("type", fmt::format("is {}, but no such tool can be called here; use function or "
                                      "allowed_tools",
                                      Printable(type)));
  }
  return {.mode = ChoiceMode::kRequired, .names = std::move(names), .parallel = false};
}

}  // namespace

Fields DetailsOf(const Fields& entry, const char* type) {
  return entry.Object(type).value_or(entry);
}

Tool ReadFunction(const Fields& function) {
  return {.name = function.RequiredString("name"),
          .description = function.String("description"),
          .parameters = function.ObjectText("parameters").value_or(""),
          .strict = function.Bool("strict")};
}

ToolChoice ReadToolChoice(const Fields& fields, const char* key, const NamesOfTools& names_of) {
  ToolChoice choice = fields.IsObject(key) ? ReadChoiceObject(fields.Section(key), names_of)
                                           : ToolChoice{.mode = ReadChoiceMode(fields, key)};
  if (!fields.Bool("parallel_tool_calls").value_or(true)) choice.parallel = false;
  return choice;
}

bool UsesLegacyFunctions(const Fields& fields) { return fields.AsksFor("functions"); }

void ReadChatTools(const Fields& fields, Conversation& conversation) {
  const bool legacy = UsesLegacyFunctions(fields);
  if (legacy && fields.AsksFor("tools")) {
    fields.Reject("functions", "cannot be given with tools; send them all as tools");
  }
  for (const Fields& function : fields.Objects("functions")) {
    conversation.tools.push_back(ReadFunction(function));
  }
  for (const Fields& tool : fields.Objects("tools")) {
    if (!IsFunctionTool(tool)) {
      tool.Reject("type", fmt::format("is {}, but this server calls functions only; leave it out",
                                      Printable(tool.String("type").value_or(""))));
    }
    conversation.tools.push_back(ReadFunction(tool.RequiredObject("function")));
  }
  conversation.tool_choice = ReadToolChoice(
      fields, fields.AsksFor("function_call") ? "function_call" : "tool_choice", NamesOfFunction);
  if (legacy) conversation.tool_choice.parallel = false;  // its reply has room for one call
}

std::string ReadArguments(const Fields& call) {
  if (call.IsObject("arguments")) return call.Value("arguments").dump();
  return call.String("arguments").value_or("");
}

std::string FlatToolMember(const FieldPath& path) {
  return std::string(absl::StripPrefix(path.member, "function"));
}

}  // namespace spillway
