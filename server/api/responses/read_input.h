#pragma once

#include <vector>

#include "server/api/fields.h"
#include "server/api/responses/tool_catalog.h"
#include "server/service/request.h"

namespace spillway {

// Turns a response's `instructions` and `input` into a chat's messages.
std::vector<ChatMessage> ReadInput(const Fields& fields, const ToolCatalog& catalog);

}  // namespace spillway
