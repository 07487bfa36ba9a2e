#pragma once

#include <functional>
#include <string>
#include <vector>

#include "server/api/fields.h"
#include "server/service/errors.h"
#include "server/service/request.h"

namespace spillway {

// Reads `tools`, `tool_choice` and `parallel_tool_calls`. Chat nests a function's fields under
// "function", and also takes the older `functions` and `function_call`.
void ReadChatTools(const Fields& fields, Conversation& conversation);

// The Responses API shares the functions below, which take an entry in either API's shape.

// The part of a tool, or of a reference to one, that holds the fields of its type.
Fields DetailsOf(const Fields& entry, const char* type);
Tool ReadFunction(const Fields& function);
// Given an entry of a choice, such as {"type": "function", "name": "f"}, returns the names of the
// tools that it means. That is none for a tool that cannot be called here.
using NamesOfTools = std::function<std::vector<std::string>(const Fields& reference)>;
// Reads the choice under `key`, and `parallel_tool_calls`.
ToolChoice ReadToolChoice(const Fields& fields, const char* key, const NamesOfTools& names_of);

// Whether a chat offers its tools as `functions`, and so expects a `function_call` in reply.
bool UsesLegacyFunctions(const Fields& fields);

// A past call's `arguments`, which some clients send as an object.
std::string ReadArguments(const Fields& call);

// The end of a tool's path in an API that does not nest its fields under "function": ".name" for
// tools[2].function.name.
std::string FlatToolMember(const FieldPath& path);

}  // namespace spillway
