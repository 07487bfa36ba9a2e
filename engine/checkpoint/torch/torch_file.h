#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/tensor.h"

namespace spillway {

// Where a tensor lies in a file of torch.save. All its elements are inside the file.
struct TorchTensor {
  std::string name;
  std::string type;  // as safetensors spells it
  TensorShape shape;
  std::vector<int64_t> strides;  // in elements
  size_t file_offset = 0;        // of the first element
};

// Reads the ZIP directory and the pickle in `archive`, but no tensor's data. The caller puts the
// file's name before an error's message.
absl::StatusOr<std::vector<TorchTensor>> ListTorchTensors(std::string_view archive);

// Maps the tensors of a .pt, .pth or .bin file.
absl::StatusOr<TensorMap> ReadTorchFile(const std::filesystem::path& path);

}  // namespace spillway
