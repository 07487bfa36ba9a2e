#pragma once

#include <filesystem>

#include "engine/checkpoint/tensor.h"
#include "kernels/api/status.h"

namespace spillway {

// Maps all tensors of one copy of the weights. `path` is a folder or a weights file in one.
absl::StatusOr<TensorMap> ReadCheckpoint(const std::filesystem::path& path);

}  // namespace spillway
