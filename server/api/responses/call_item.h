#pragma once

#include <optional>
#include <string>

#include "server/api/responses/tool_catalog.h"

namespace spillway {

// The members of a call's item, other than its id and status, in the form of the tool's type. Unset
// if that form cannot hold the arguments, because they are not whole.
std::optional<std::string> CallItemMembers(const ClientTool& tool, const std::string& call_id,
                                           const std::string& arguments);

}  // namespace spillway
