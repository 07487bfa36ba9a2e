#pragma once

#include <filesystem>

#include "base/status.h"
#include "engine/checkpoint/tensor.h"

namespace spillway {

// Maps all tensors of one copy of the weights. `path` is a folder or a weights file in one.
absl::StatusOr<TensorMap> ReadCheckpoint(const std::filesystem::path& path);

}  // namespace spillway
