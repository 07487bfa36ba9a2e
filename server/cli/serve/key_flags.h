#pragma once

#include <optional>
#include <vector>

#include "server/cli/serve/serve_command.h"
#include "server/service/service.h"

namespace spillway {

// The keys of --api-key and --api-key-file together. Unset if the server is to admit everyone.
absl::StatusOr<std::optional<std::vector<ApiKey>>> KeysAtStart(const ServeFlags& flags);

// Reads the file again, and logs the outcome. If it is faulty, the keys stay as they were.
void ReloadKeys(const ServeFlags& flags, Service& service);

}  // namespace spillway
