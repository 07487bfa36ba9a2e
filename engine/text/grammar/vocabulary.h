#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/text/grammar/token_mask.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "xgrammar/compiler.h"

namespace spillway {

// A model's tokens, arranged for xgrammar. Special tokens, end tokens and padding are no text.
struct GrammarVocabulary {
  GrammarVocabulary(std::shared_ptr<const Tokenizer> model_tokenizer, int vocab_size,
                    std::span<const int32_t> end_tokens);

  // xgrammar's character classes take in surrogates and overlong forms. This takes the tokens out
  // of `mask` that would make one of them after `last_byte`.
  void KeepUtf8(uint8_t last_byte, TokenMask& mask) const;

  std::shared_ptr<const Tokenizer> tokenizer;
  int size;
  TokenMask spaced;                  // the tokens that start with a space
  std::vector<int32_t> continuing;   // those that start inside a character
  std::vector<int32_t> punctuating;  // those that can end a key, or lead to one
  xgrammar::TokenizerInfo info;
  xgrammar::GrammarCompiler compiler;
};

}  // namespace spillway
