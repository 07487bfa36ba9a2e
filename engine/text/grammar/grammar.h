#pragma once

// A compiled grammar, and the vocabulary that it was compiled for. This header exposes xgrammar, so
// code outside engine/text/grammar holds a Grammar only by pointer.

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/text/grammar/grammar_cursor.h"
#include "engine/text/reply/reply_syntax.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "xgrammar/compiler.h"

namespace spillway {

// A model's tokens, prepared for xgrammar. Special tokens, end tokens and padding have no text
// here, so no grammar matches them as text.
struct GrammarVocabulary {
  GrammarVocabulary(std::shared_ptr<const Tokenizer> model_tokenizer, int vocab_size,
                    std::span<const int32_t> end_tokens);

  // xgrammar's character classes accept surrogates and overlong forms. This removes the tokens from
  // `mask` that would form one of those after `last_byte`.
  void MaskInvalidUtf8(uint8_t last_byte, TokenMask& mask) const;

  std::shared_ptr<const Tokenizer> tokenizer;
  int size;
  TokenMask leading_space;                   // the tokens that start with a space
  std::vector<int32_t> continuation_tokens;  // those that start inside a character
  std::vector<int32_t> punctuation_tokens;   // those that can end a JSON key, or lead to one
  xgrammar::TokenizerInfo info;
  xgrammar::GrammarCompiler compiler;
};

struct Grammar {
  // A special token that stands for a piece of the reply's syntax.
  struct Marker {
    int32_t token = 0;
    std::string_view text;
  };

  std::shared_ptr<const GrammarVocabulary> vocabulary;
  xgrammar::CompiledGrammar compiled;
  std::vector<Marker> markers;
  ReasoningSyntax reasoning;
  ReasoningPhase phase = ReasoningPhase::kAfter;
  bool free_answer = false;  // the answer is unconstrained text
  bool has_objects = false;  // JSON objects or tool calls, whose keys must be unique
  bool xml_calls = false;
  bool drops_leading_space = false;
  NextTokens first;  // computed once, since every reply starts with it
};

}  // namespace spillway
