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
  bool lstrip = false;       // consumes the white space before it
  bool rstrip = false;       // consumes the white space after it
};

// Finds added tokens by leftmost-longest matching. It is thread-safe.
class AddedTokenMatcher {
 public:
  AddedTokenMatcher() = default;
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);

  // Appends the ids of the added tokens, and calls `encode` for the text between them. If `text` is
  // part of `traced`, a reserved token does not match where the client wrote any of it. Stops once
  // the encoding is too long.
  absl::Status Encode(std::string_view text, const TracedText* traced, Encoding& encoding,
                      absl::FunctionRef<absl::Status(std::string_view)> encode) const;

 private:
  [[nodiscard]] const AddedToken* LongestPrefixOf(std::string_view text, const TracedText* traced,
                                                  const Encoding& encoding) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  std::bitset<256> first_bytes_;
};

}  // namespace spillway
