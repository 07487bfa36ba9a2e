#pragma once

#include <string>
#include <vector>

#include "server/api/fields.h"
#include "server/api/responses/tool_catalog.h"
#include "server/service/request.h"

namespace spillway {

struct ResponseTools {
  std::vector<Tool> functions;  // one for each tool of the catalog, in its order
  ToolChoice choice;
  ToolCatalog catalog;
  std::string echoed;  // the entries of `tools` that were not skipped, as JSON with commas between
};

// Reads `tools`, the tools that input items add, and the choice among them. Tools that the provider
// would run are skipped, since agents offer them unasked.
ResponseTools ReadResponseTools(const Fields& fields);

// Turns a response's `instructions` and `input` into a chat's messages.
std::vector<ChatMessage> ReadInput(const Fields& fields, const ToolCatalog& catalog);

}  // namespace spillway
