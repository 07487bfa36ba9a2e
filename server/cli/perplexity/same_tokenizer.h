#pragma once

#include "engine/text/tokenizer/tokenizer.h"

namespace spillway {

// Whether every id means the same to both, and they make the same prompt of a varied sample.
inline bool SameTokenizer(const Tokenizer& one, const Tokenizer& other) {
  if (one.vocab_size() != other.vocab_size()) return false;
  for (int32_t id = 0; id < one.vocab_size(); ++id) {
    if (one.TokenBytes(id) != other.TokenBytes(id)) return false;
  }
  constexpr std::string_view kSample = "It's 12,345 km:\n\tif (x)  return \"café 水 🌊\";\n";
  return one.Encode(kSample, true) == other.Encode(kSample, true);
}

}  // namespace spillway
