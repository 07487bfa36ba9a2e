#pragma once

#include <string>
#include <vector>

#include "server/http/fields.h"
#include "server/service/request.h"

namespace spillway {

// Reads `tools`, `tool_choice` and `parallel_tool_calls`. Chat nests a function's fields under
// "function", and also takes the older `functions` and `function_call`.
void ReadChatTools(const Fields& fields, Conversation& conversation);
// The Responses API has the fields flat. Its tools that are not functions are skipped, and the
// result says where the others stood.
std::vector<size_t> ReadResponsesTools(const Fields& fields, Conversation& conversation);

// Whether a chat offers its tools as `functions`, and so expects a `function_call` in reply.
bool UsesLegacyFunctions(const Fields& fields);

// A past call's `arguments`, which some clients send as an object.
std::string ReadArguments(const Fields& call);

}  // namespace spillway
