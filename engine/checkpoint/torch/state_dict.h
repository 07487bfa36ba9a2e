#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/tensor.h"

namespace spillway {

// A view of a storage, as the pickle gives it. No number is negative; nothing else is checked.
struct PickledTensor {
  std::string name;
  std::string type;     // as safetensors spells it
  std::string storage;  // the key of its entry in the archive
  int64_t offset = 0;   // in elements, like the strides
  TensorShape shape;
  std::vector<int64_t> strides;
};

// Reads the state dict in the data.pkl of torch.save. It interprets a fixed list of names and
// executes nothing. Time and memory are linear in the input. The caller puts the file's name before
// an error's message.
absl::StatusOr<std::vector<PickledTensor>> ReadPickledTensors(std::string_view pickle);

}  // namespace spillway
