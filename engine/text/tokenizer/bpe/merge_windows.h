#pragma once

// Runs byte-pair merges over a very long word in windows, so that their memory stays bounded.

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"

namespace spillway {

// The working memory of byte-pair merges, which is reused between words to avoid allocations.
struct MergeScratch {
  // The start of a token whose first byte is not a character's first.
  static constexpr int32_t kInsideCharacter = -1;

  struct Symbol {
    int32_t id;
    int32_t previous;
    int32_t next;
    int32_t start;
  };
  struct Token {
    int32_t id;
    int32_t start;
  };

  std::vector<Symbol> symbols;
  // A heap of possible merges: the rank in the upper half, the left symbol in the lower.
  std::vector<uint64_t> candidates;
  std::vector<Token> tokens;  // of the window that was merged last
};

// Appends a word's ids, and stops early once there are more than `max_ids`. `merge` encodes a
// window of the word as if it were a whole word, and leaves the result in `tokens`.
void MergeInWindows(std::string_view word, absl::FunctionRef<void(std::string_view)> merge,
                    const std::vector<MergeScratch::Token>& tokens, size_t max_ids,
                    std::vector<int32_t>& ids);

}  // namespace spillway
