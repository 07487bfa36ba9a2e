#include "server/http/read_tools.h"

#include <nlohmann/json.hpp>

#include "server/service/errors.h"

namespace spillway {
namespace {

using ChoiceMode = ToolChoice::Mode;

bool IsFunctionTool(const Fields& tool) {
  return tool.Text("type").value_or("function") == "function";
}

// The part of a tool or of a choice that holds the fields of its type, in either API's shape.
Fields DetailsOf(const Fields& entry, const char* type) {
  return entry.Object(type).value_or(entry);
}

Tool ReadFunction(const Fields& function) {
  return {.name = function.RequiredText("name"),
          .description = function.Text("description"),
          .parameters = function.ObjectText("parameters").value_or(""),
          .strict = function.Bool("strict")};
}

ChoiceMode ReadChoiceMode(const Fields& fields, const char* key) {
  const std::string mode = fields.Text(key).value_or("auto");
  if (mode == "none") return ChoiceMode::kNone;
  if (mode == "required") return ChoiceMode::kRequired;
  if (mode != "auto") {
    fields.Fail(key, fmt::format("is {}; use auto, none or required", Printable(mode)));
  }
  return ChoiceMode::kAuto;
}

ToolChoice ReadAllowedTools(const Fields& allowed) {
  ToolChoice choice{.mode = ReadChoiceMode(allowed, "mode")};
  for (const Fields& tool : allowed.Objects("tools")) {
    if (!IsFunctionTool(tool)) continue;
    choice.names.push_back(DetailsOf(tool, "function").RequiredText("name"));
  }
  if (!choice.names.empty()) return choice;
  if (choice.mode == ChoiceMode::kRequired) {
    allowed.Fail("tools", "lists no function, but a call is required; list at least one");
  }
  return {.mode = ChoiceMode::kNone};
}

ToolChoice ReadToolChoice(const Fields& fields, const char* key) {
  const WireJson* value = fields.Find(key);
  if (value == nullptr || !value->is_object()) return {.mode = ReadChoiceMode(fields, key)};
  const Fields choice = *fields.Object(key);
  const std::string type = choice.Text("type").value_or("function");
  if (type == "allowed_tools") return ReadAllowedTools(DetailsOf(choice, "allowed_tools"));
  if (type != "function") {
    choice.Fail("type", fmt::format("is {}, but this server calls functions only; use function or "
                                    "allowed_tools",
                                    Printable(type)));
  }
  return {.mode = ChoiceMode::kRequired,
          .names = {DetailsOf(choice, "function").RequiredText("name")},
          .parallel = false};
}

void ReadCallSettings(const Fields& fields, const char* key, Conversation& conversation) {
  conversation.tool_choice = ReadToolChoice(fields, key);
  if (!fields.Bool("parallel_tool_calls").value_or(true)) conversation.tool_choice.parallel = false;
}

}  // namespace

bool UsesLegacyFunctions(const Fields& fields) { return fields.AsksFor("functions"); }

void ReadChatTools(const Fields& fields, Conversation& conversation) {
  const bool legacy = UsesLegacyFunctions(fields);
  if (legacy && fields.AsksFor("tools")) {
    fields.Fail("functions", "cannot be given with tools; send them all as tools");
  }
  for (const Fields& function : fields.Objects("functions")) {
    conversation.tools.push_back(ReadFunction(function));
  }
  for (const Fields& tool : fields.Objects("tools")) {
    if (!IsFunctionTool(tool)) {
      tool.Fail("type", fmt::format("is {}, but this server calls functions only; leave it out",
                                    Printable(tool.Text("type").value_or(""))));
    }
    conversation.tools.push_back(ReadFunction(tool.RequiredObject("function")));
  }
  ReadCallSettings(fields, fields.AsksFor("function_call") ? "function_call" : "tool_choice",
                   conversation);
  if (legacy) conversation.tool_choice.parallel = false;  // its reply has room for one call
}

std::vector<size_t> ReadResponsesTools(const Fields& fields, Conversation& conversation) {
  const std::vector<Fields> tools = fields.Objects("tools");
  std::vector<size_t> places;
  for (size_t i = 0; i < tools.size(); ++i) {
    if (!IsFunctionTool(tools[i])) continue;
    conversation.tools.push_back(ReadFunction(DetailsOf(tools[i], "function")));
    places.push_back(i);
  }
  ReadCallSettings(fields, "tool_choice", conversation);
  return places;
}

std::string ReadArguments(const Fields& call) {
  const WireJson* arguments = call.Find("arguments");
  if (arguments != nullptr && arguments->is_object()) return arguments->dump();
  return call.Text("arguments").value_or("");
}

}  // namespace spillway
