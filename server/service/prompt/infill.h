#pragma once

// Fill-in-the-middle: a code model writes what goes between a prefix and a suffix.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/gguf/gguf_header.h"
#include "engine/text/tokenizer/tokenizer.h"

namespace spillway {

struct InfillTokens {
  int32_t before_prefix = 0;
  int32_t before_suffix = 0;
  std::optional<int32_t> before_middle;
  bool suffix_first = false;
  // These markers, and those that end the middle or start another file. Each ends a reply, and none
  // can be spelled by the prefix or the suffix.
  std::vector<int32_t> stops;
};

// Recognizes the tokens by their spelling, or else by the keys of `gguf`, which may be null.
std::optional<InfillTokens> FindInfillTokens(const Tokenizer& tokenizer, const GgufHeader* gguf);

// Encodes the parts of one prompt. All that it is given must outlive it.
class InfillEncoder {
 public:
  // A part with more than `max_ids` tokens is an OutOfRange error.
  InfillEncoder(const Tokenizer& tokenizer, const InfillTokens& tokens, size_t max_ids)
      : tokenizer_(tokenizer), tokens_(tokens), max_ids_(max_ids) {}

  [[nodiscard]] absl::StatusOr<std::vector<int32_t>> EncodePrefix(const std::string& text) const;
  [[nodiscard]] absl::StatusOr<std::vector<int32_t>> EncodePrompt(
      const std::vector<int32_t>& prefix, const std::string& suffix, bool add_bos) const;

 private:
  [[nodiscard]] absl::StatusOr<std::vector<int32_t>> EncodeText(std::string text) const;
  [[nodiscard]] absl::StatusOr<std::vector<int32_t>> EncodeExactly(const std::string& text) const;

  const Tokenizer& tokenizer_;
  const InfillTokens& tokens_;
  size_t max_ids_;
};

}  // namespace spillway
