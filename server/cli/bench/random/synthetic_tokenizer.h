#pragma once

#include <string>

namespace spillway {

// A byte-level BPE tokenizer for a model with random weights: the 256 bytes, then words of a space
// and lower-case letters, then ChatML's two markers. Text made of those words tokenizes back to the
// same ids, so a benchmark can count tokens from either side.
struct SyntheticTokenizer {
  std::string tokenizer_json;
  std::string config_json;  // tokenizer_config.json, with a chat template
  int end_token = 0;
};

// `vocab_size` is at least 258.
SyntheticTokenizer MakeSyntheticTokenizer(int vocab_size);

}  // namespace spillway
