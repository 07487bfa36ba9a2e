#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace spillway {

// Objects refer to each other by index, so cycles and deep nesting cost nothing to hold or free.
struct PickleObject {
  enum class Kind : uint8_t {
    kOther,  // None, a float, bytes
    kInteger,
    kText,
    kSequence,
    kDict,     // `items` are keys and values in turn
    kStorage,  // `items` are those of its persistent id
    kTensor,   // `items` are the arguments that would rebuild it
    // The remaining kinds are the Python globals that a pickle may name.
    kElementType,  // `text` is as safetensors spells it, or empty for an untyped storage
    kDictConstructor,
    kTensorConstructor,
    kIdentity,  // stands for its first argument
  };

  Kind kind = Kind::kOther;
  int64_t number = 0;
  std::string_view text;
  std::vector<uint32_t> items;
};

struct PickleGraph {
  std::vector<PickleObject> objects;
  uint32_t root = 0;
};

// Follows the opcodes that torch.save writes for a state dict. It refuses any other opcode, and any
// name outside a fixed list. The result points into `pickle`. The caller puts the file's name
// before an error's message.
absl::StatusOr<PickleGraph> ParsePickle(std::string_view pickle);

// "is damaged (...); download it again"
absl::Status DamagedTorchFile(std::string_view cause);

}  // namespace spillway
