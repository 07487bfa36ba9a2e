#pragma once

// Keeps a reply from giving one object the same key twice. A context-free grammar would need a rule
// for each subset of the keys to do that. So this follows the reply beside xgrammar's matcher, and
// removes from each mask the tokens that would repeat a key.

#include <cstdint>
#include <set>
#include <string_view>
#include <vector>

#include "engine/text/grammar/grammar.h"
#include "engine/text/grammar/key_lexer.h"
#include "xgrammar/matcher.h"

namespace spillway {

// The grammar of an XML call accepts this byte, which is never UTF-8, after </parameter>. Feeding
// it to the matcher there ends every parse in which that tag was still part of the value's text.
inline constexpr uint8_t kValueEndSignal = 0xFF;

class UniqueKeys {
 public:
  UniqueKeys(const Grammar& grammar, xgrammar::GrammarMatcher& matcher)
      : grammar_(grammar), matcher_(matcher), lexer_(grammar.xml_calls) {}

  // Advances the matcher. Returns false if the matcher rejects the bytes.
  bool Accept(std::string_view bytes);
  // Removes the tokens that repeat a key, or after which every continuation does.
  void Restrict(TokenMask& mask);

 private:
  using Keys = std::set<ObjectKey>;

  void RestrictTokensInKey(TokenMask& mask);
  void MaskIfRepeat(int32_t token, TokenMask& mask);
  bool IsSafe(std::string_view bytes);
  bool CanFinishKey(const KeyLexer& lexer, Keys& dead_ends);
  [[nodiscard]] bool IsUsed(const ObjectKey& key) const;
  [[nodiscard]] bool MayRepeat(const KeyLexer& lexer) const;
  // JSON never allows a raw control character, so only free text accepts byte 1.
  bool IsFreeText() { return Admits(1); }
  bool Admits(uint8_t byte);
  bool Feed(uint8_t byte);

  const Grammar& grammar_;
  xgrammar::GrammarMatcher& matcher_;
  KeyLexer lexer_;
  Keys used_;
  Keys dead_ends_;  // key prefixes that can only be completed to used keys
  // The state after the token that is being tried.
  KeyLexer trial_ = lexer_;
  std::vector<ObjectKey> trial_keys_;
};

}  // namespace spillway
