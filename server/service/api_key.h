#pragma once

#include <string_view>

#include "kernels/api/status.h"

namespace spillway {

// Unauthenticated unless `key` is empty or `authorization` is "Bearer " and the key. The time taken
// does not show how much of a guess was right.
absl::Status CheckApiKey(std::string_view authorization, std::string_view key);

}  // namespace spillway
