#pragma once

#include <string_view>

#include "base/status.h"
#include "server/service/server_defaults.h"

namespace spillway {

// Reads the value of --defaults, which has a chat request's field names, and checks all that does
// not depend on the model.
absl::StatusOr<ServerDefaults> ReadServerDefaults(std::string_view json);

}  // namespace spillway
