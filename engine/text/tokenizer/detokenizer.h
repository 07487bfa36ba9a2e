#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "engine/text/tokenizer/tokenizer.h"

namespace spillway {

// Turns one stream of tokens into text as they arrive, in constant time for each token. Every piece
// is valid UTF-8, and all the pieces together, including that from Flush, equal Tokenizer::Decode
// of the stream.
//
// One thread at a time may use it. The tokenizer must outlive it.
class Detokenizer {
 public:
  // The stream continues `prompt`, of which only the tail is read and nothing is kept. So a
  // SentencePiece completion keeps the leading space that the start of a text would lose, and a
  // character that the prompt leaves unfinished comes out whole.
  Detokenizer(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
              bool skip_special_tokens);

  // Returns the text that this token completes, which is empty while a character is unfinished.
  // With `keep`, a special token is not skipped.
  std::string Push(int32_t id, bool keep = false);
  // Ends the stream. Returns U+FFFD if a character is unfinished, and otherwise nothing.
  std::string Flush();

 private:
  [[nodiscard]] std::string_view VisibleBytes(int32_t id) const;

  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  bool at_start_ = true;
  std::string unfinished_;  // at most three bytes between calls
};

}  // namespace spillway
