#pragma once

#include <cstdint>

namespace spillway {

// The values of tokenizer.ggml.token_type.
enum class GgufTokenType : int64_t {
  kNormal = 1,
  kUnknown,
  kControl,
  kUserDefined,
  kUnused,
  kByte
};

}  // namespace spillway
