#pragma once

#include "base/status.h"
#include "engine/checkpoint/gguf/gguf_header.h"
#include "engine/text/tokenizer/tokenizer_source.h"

namespace spillway {

// Translates the keys under tokenizer.ggml into the components of tokenizer.json.
absl::Status ReadGgufSource(const GgufHeader& header, TokenizerSource& source);

}  // namespace spillway
