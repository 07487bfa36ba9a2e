#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spillway {

// What a byte-level vocabulary's name in tokenizer.ggml.pre stands for. The file has only the name.
struct SplitPattern {
  std::vector<std::string> regexes;  // each splits the parts that the one before it left
  bool ignores_merges = false;       // a word that is a token is taken whole
  bool adds_bos = false;             // unless the file says otherwise
};

std::optional<SplitPattern> FindSplitPattern(std::string_view name);

}  // namespace spillway
