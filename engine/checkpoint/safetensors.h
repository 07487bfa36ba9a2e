#pragma once

#include <filesystem>

#include "engine/checkpoint/tensor.h"
#include "kernels/api/status.h"

namespace spillway {

// Maps one file. Every tensor lies inside it, apart from the others, and fills its shape.
absl::StatusOr<TensorMap> ReadSafetensors(const std::filesystem::path& path);

}  // namespace spillway
