#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "engine/text/grammar/grammar_compiler.h"
#include "tests/unit/support/toy_tokenizers.h"

namespace spillway {

inline constexpr int kPaddedVocabulary = 300;

struct ToyGrammars {
  explicit ToyGrammars(const nlohmann::json& file = ByteLevelFile(), GrammarOptions options = {})
      : tokenizer(ToyTokenizer(file)), compiler(tokenizer, kPaddedVocabulary, {kToyEos}, options) {}

  std::shared_ptr<const Tokenizer> tokenizer;
  GrammarCompiler compiler;
};

inline GrammarSpec RegexSpec(std::string pattern) {
  return {.answer = {.kind = AnswerKind::kRegex, .source = std::move(pattern)}};
}

inline GrammarSpec SchemaSpec(std::string schema) {
  return {.answer = {.kind = AnswerKind::kJsonSchema, .source = std::move(schema)}};
}

// Feeds the text a byte at a time, and returns what may follow. If the grammar rejects the text,
// nothing may.
inline NextTokens After(const std::shared_ptr<const Grammar>& grammar, std::string_view text) {
  GrammarCursor cursor(grammar);
  NextTokens next = FirstTokens(*grammar);
  for (const unsigned char byte : text) {
    if (!Allows(next.mask, byte)) return {.mask = EmptyMask(kPaddedVocabulary)};
    next = cursor.Advance(byte).value();
  }
  return next;
}

}  // namespace spillway
