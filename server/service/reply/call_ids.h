#pragma once

#include <string>

#include "engine/text/reply/reply_syntax.h"

namespace spillway {

// Mistral's templates demand nine letters and digits. The others get ids like OpenAI's.
std::string NewCallId(ToolStyle style);

// A past call's id, or a stand-in if the template would refuse it. An id always gets the same
// stand-in, so results still match their calls, and the prompt stays in the prefix cache.
std::string CallIdForTemplate(const std::string& id, ToolStyle style);

}  // namespace spillway
