#pragma once

#include <string>

#include "server/api/fields.h"
#include "server/service/request.h"

namespace spillway {

// Reads a chat's `messages`, its tools and the fields that steer the template.
Conversation ReadConversation(const Fields& fields);

// Reads only the fields that steer the template.
void ReadTemplateOptions(const Fields& fields, Conversation& conversation);

// Returns `chat_template_kwargs` as JSON text, with `reasoning_effort` and `enable_thinking` added
// from whichever fields the request controls reasoning with.
std::string ReadTemplateKwargs(const Fields& fields);

// Reads a string, or text parts, which are joined with newlines. Other kinds of part are faults.
std::string ReadContent(const Fields& holder, const char* key, bool required);
// Appends the same text to a message, and records where the parts meet.
void AppendContent(const Fields& holder, const char* key, bool required, ChatMessage& message);

}  // namespace spillway
