#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "engine/text/tokenizer/vocabulary.h"
#include "engine/text/traced_text.h"

namespace spillway {

// A token that is recognized in the text before any splitting or merging.
struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool special = false;
  bool normalized = false;   // matched after normalization, not before
  bool single_word = false;  // never matched inside a word
  bool lstrip = false;       // swallows the white space before it
  bool rstrip = false;       // swallows the white space after it
};

// Finds added tokens: the leftmost first, and the longest of those. Safe on any thread.
class AddedTokenMatcher {
 public:
  AddedTokenMatcher() = default;
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);

  // Appends the tokens' ids, and in between calls `encode` for each stretch of other text. If
  // `text` is part of `traced`, a reserved token is not found where the client wrote some of it.
  // Stops once the encoding is too long.
  absl::Status Encode(std::string_view text, const TracedText* traced, Encoding& encoding,
                      absl::FunctionRef<absl::Status(std::string_view)> encode) const;

 private:
  [[nodiscard]] const AddedToken* LongestPrefixOf(std::string_view text, const TracedText* traced,
                                                  const Encoding& encoding) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  std::bitset<256> first_bytes_;
};

}  // namespace spillway
