#pragma once

#include <string>

#include "server/api/fields.h"

namespace spillway {

// `chat_template_kwargs` as JSON text, with `reasoning_effort` and `enable_thinking` added from
// whichever fields the request steers the reasoning with.
std::string ReadTemplateKwargs(const Fields& fields);

}  // namespace spillway
