#pragma once

#include <string>
#include <string_view>

#include "server/cli/corpus/corpus.h"
#include "server/service/served_model.h"

namespace spillway {

// Returns what the tokenizer puts before a prompt: BOS, or nothing.
absl::StatusOr<TokenIds> PromptPrefix(const Tokenizer& tokenizer);

// Tokenizes byte ranges of a corpus, reading little more than is asked for. Each document starts
// with `prefix`. If that is empty, documents are separated by the end token.
class TokenReader {
 public:
  TokenReader(const Corpus& corpus, const ServedModel& model, TokenIds prefix)
      : corpus_(corpus), model_(model), prefix_(std::move(prefix)) {}

  // Returns up to `most` tokens from between two offsets. A record belongs to the range in which it
  // starts, unless it is longer than a range, in which case each range gets its share of the text.
  absl::StatusOr<TokenIds> Read(size_t begin, size_t end, size_t most);

 private:
  absl::Status Load(std::string_view record);
  [[nodiscard]] size_t OffsetInText(size_t offset) const;
  absl::Status Append(std::string_view text, size_t most, TokenIds& tokens) const;

  const Corpus& corpus_;
  const ServedModel& model_;
  TokenIds prefix_;

  // The record read last.
  std::string_view record_;
  TracedText held_;
  std::string_view text_;  // the record itself, or `held_`
  bool is_chat_ = false;
};

}  // namespace spillway
