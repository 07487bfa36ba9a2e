#include "server/api/responses/builtin_tools.h"

#include <algorithm>
#include <array>

namespace spillway {
namespace {

constexpr auto kBuiltinTools = std::to_array<BuiltinTool>({
    {.type = "tool_search",
     .output_type = "tool_search_output",
     .member = "arguments",
     .description = "Finds more tools, which can then be called.",
     .parameters = R"({"type": "object", "properties": {"query": {"type": "string"}}})",
     .strict = false},
    {.type = "shell",
     .output_type = "shell_call_output",
     .member = "action",
     .description = "Runs shell commands in turn, and returns their output.",
     .parameters = R"({"type": "object", "required": ["commands"], "properties": {
         "commands": {"type": "array", "items": {"type": "string"}},
         "timeout_ms": {"type": "integer"}, "max_output_length": {"type": "integer"}}})",
     .strict = true},
    {.type = "local_shell",
     .output_type = "local_shell_call_output",
     .member = "action",
     .description = "Runs a program, and returns its output. `command` is the program and its "
                    "arguments, and `env` holds any variables to set.",
     .parameters = R"({"type": "object", "required": ["type", "command", "env"], "properties": {
         "type": {"type": "string", "enum": ["exec"]},
         "command": {"type": "array", "items": {"type": "string"}},
         "env": {"type": "object", "additionalProperties": {"type": "string"}},
         "working_directory": {"type": "string"}, "timeout_ms": {"type": "integer"}}})",
     .strict = true},
    {.type = "apply_patch",
     .output_type = "apply_patch_call_output",
     .member = "operation",
     .description = "Creates, updates or deletes one file. To create it, `diff` is its lines, each "
                    "behind a +. To update it, `diff` is hunks that start with a line of @@, whose "
                    "lines start with a space, - or +. To delete it, `diff` is empty.",
     .parameters = R"({"type": "object", "required": ["type", "path", "diff"], "properties": {
         "type": {"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
         "path": {"type": "string"}, "diff": {"type": "string"}}})",
     .strict = true},
});

const BuiltinTool* BuiltinToolWith(const char* BuiltinTool::* field, std::string_view value) {
  const auto* found = std::ranges::find(kBuiltinTools, value, field);
  return found == kBuiltinTools.end() ? nullptr : found;
}

}  // namespace

const BuiltinTool* FindBuiltinTool(std::string_view type) {
  return BuiltinToolWith(&BuiltinTool::type, type);
}

const BuiltinTool* BuiltinToolOfCall(std::string_view item_type) {
  constexpr std::string_view kSuffix = "_call";
  if (!item_type.ends_with(kSuffix)) return nullptr;
  return FindBuiltinTool(item_type.substr(0, item_type.size() - kSuffix.size()));
}

const BuiltinTool* BuiltinToolOfOutput(std::string_view item_type) {
  return BuiltinToolWith(&BuiltinTool::output_type, item_type);
}

}  // namespace spillway
