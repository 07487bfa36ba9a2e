#pragma once

#include <cstdint>
#include <string>

#include "engine/text/reply/reply_syntax.h"

namespace spillway {

// Random bits for ids and seeds, but not for secrets. Any thread may call it.
uint64_t RandomBits();

// Returns 32 random hexadecimal digits.
std::string NewReplyId();

// Mistral's templates require ids of nine letters and digits. Other styles get ids like OpenAI's.
std::string NewCallId(ToolStyle style);

// Returns a past call's id, or a substitute if the template would refuse it. An id always gets the
// same substitute, so results still match their calls and the prompt stays in the prefix cache.
std::string CallIdForTemplate(const std::string& id, ToolStyle style);

}  // namespace spillway
