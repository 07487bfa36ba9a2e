#pragma once

#include <filesystem>
#include <optional>

#include "base/status.h"

namespace spillway {

// Returns the first part of the GGUF model that `path` names: the file itself, any of its parts, or
// a folder with one model. Returns nothing for any other checkpoint, and for a folder that also has
// safetensors or torch weights.
absl::StatusOr<std::optional<std::filesystem::path>> FindGgufModel(
    const std::filesystem::path& path);

}  // namespace spillway
