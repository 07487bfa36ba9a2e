#pragma once

#include <string>

#include "server/api/fields.h"
#include "server/service/request.h"

namespace spillway {

// Reads a chat's `messages`, its tools and the fields that steer the template.
Conversation ReadConversation(const Fields& fields);

// A string, or text parts, which are joined with newlines. Parts of other kinds are faults.
std::string ReadContent(const Fields& holder, const char* key, bool required);
// The same, added to a message, which remembers where the parts meet.
void AppendContent(const Fields& holder, const char* key, bool required, ChatMessage& message);

}  // namespace spillway
