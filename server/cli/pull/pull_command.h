#pragma once

#include <string>

#include "base/status.h"

namespace spillway {

// Downloads or updates a hub model, the default one if `id` is empty, and prints its folder.
absl::Status RunPull(const std::string& id);

}  // namespace spillway
