#pragma once

#include <filesystem>

#include "base/status.h"
#include "engine/checkpoint/tensor.h"

namespace spillway {

// Maps one file. Every tensor lies inside it, apart from the others, and fills its shape.
absl::StatusOr<TensorMap> ReadSafetensors(const std::filesystem::path& path);

}  // namespace spillway
