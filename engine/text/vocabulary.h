#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/api/status.h"

namespace spillway {

// Working memory, kept between words to spare allocations. One for each thread.
struct WordScratch {
  struct Symbol {
    int32_t id;
    int32_t previous;
    int32_t next;
  };
  std::vector<Symbol> symbols;
  // A heap of possible merges: the rank in the upper half, the left symbol in the lower.
  std::vector<uint64_t> candidates;
};

// A tokenizer's tokens, and the rule that cuts a word into them. Safe on any thread.
class Vocabulary {
 public:
  virtual ~Vocabulary() = default;

  // Appends the word's ids. The word must be shorter than 2 GiB.
  virtual absl::Status Encode(std::string_view word, WordScratch& scratch,
                              std::vector<int32_t>& ids) const = 0;

  [[nodiscard]] virtual std::optional<int32_t> Find(std::string_view token) const = 0;
  // By id, with an empty string for an unused one.
  [[nodiscard]] virtual std::vector<std::string> Spellings() const = 0;
};

}  // namespace spillway
