#pragma once

#include <string>
#include <string_view>

#include "server/cli/corpus/corpus.h"
#include "server/service/served_model.h"

namespace spillway {

// What the tokenizer puts before a prompt: BOS, or nothing.
absl::StatusOr<TokenIds> PromptOpening(const Tokenizer& tokenizer);

// Tokenizes stretches of a corpus, and little more of it than is asked for. Each text starts with
// `opening`. Where that is empty, an end token parts one text from the next.
class TokenReader {
 public:
  TokenReader(const Corpus& corpus, const ServedModel& model, TokenIds opening)
      : corpus_(corpus), model_(model), opening_(std::move(opening)) {}

  // Up to `most` tokens from between two offsets. A record belongs to the stretch where it starts,
  // unless it is longer than a stretch: then each has its share of the text.
  absl::StatusOr<TokenIds> Read(size_t begin, size_t end, size_t most);

 private:
  absl::Status Load(std::string_view record);
  [[nodiscard]] size_t PlaceInText(size_t offset) const;
  absl::Status Append(std::string_view text, size_t most, TokenIds& tokens) const;

  const Corpus& corpus_;
  const ServedModel& model_;
  TokenIds opening_;

  // The record read last.
  std::string_view record_;
  TracedText held_;
  std::string_view text_;  // the record itself, or `held_`
  bool is_chat_ = false;
};

}  // namespace spillway
