#pragma once

#include "base/status.h"
#include "server/cli/loading/model_flags.h"

namespace spillway {

// Downloads or updates a hub model, or the default one, and prints its folder or its GGUF file. The
// other flags only guide the choice among GGUF files.
absl::Status RunPull(const ModelFlags& flags);

}  // namespace spillway
