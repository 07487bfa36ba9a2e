#pragma once

#include <cstdint>
#include <vector>

#include "engine/checkpoint/gguf/gguf_header.h"

namespace spillway {

// Returns the distinct tokens that end a turn, with the file's EOS first. A GGUF file seldom lists
// them all, so the well-known ones are found by their text.
std::vector<int32_t> GgufStopTokens(const GgufHeader& header);

}  // namespace spillway
