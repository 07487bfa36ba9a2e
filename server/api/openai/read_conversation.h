#pragma once

#include <string>
#include <string_view>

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
// Appends the same text to a message, and records where the parts meet. In a tool's message, other
// kinds of part become notes.
void AppendContent(const Fields& holder, const char* key, bool required, ChatMessage& message);

// What a tool returned stays in an agent's history, so refusing an image there would end the
// session for good. The model reads this note instead, and can try something else.
std::string NoteOnPartLeftOut(std::string_view type);

}  // namespace spillway
