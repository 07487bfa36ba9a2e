#pragma once

#include <cstdint>
#include <set>
#include <string_view>
#include <vector>

#include "engine/text/grammar/grammar.h"
#include "engine/text/grammar/key_lexer.h"
#include "xgrammar/matcher.h"

namespace spillway {

// A byte that is never UTF-8. Grammars take it after the tag that closes a value in XML. It is fed
// to them there, and so ends every reading in which that tag was still part of the value's text.
inline constexpr uint8_t kValueEndSignal = 0xFF;

// Keeps a reply from giving one object the same key twice, which no context-free grammar can.
class UniqueKeys {
 public:
  UniqueKeys(const Grammar& grammar, xgrammar::GrammarMatcher& matcher)
      : grammar_(grammar), matcher_(matcher), lexer_(grammar.xml_calls) {}

  // Advances the matcher. False if it refuses the bytes.
  bool Accept(std::string_view bytes);
  // Takes out the tokens that repeat a key, or after which every way on does.
  void Restrict(TokenMask& mask);

 private:
  using Keys = std::set<ObjectKey>;

  void RestrictTokensInKey(TokenMask& mask);
  void Judge(int32_t token, TokenMask& mask);
  bool IsSafe(std::string_view bytes);
  bool CanFinishKey(const KeyLexer& lexer, Keys& dead_ends);
  [[nodiscard]] bool IsUsed(const ObjectKey& key) const;
  [[nodiscard]] bool MayRepeat(const KeyLexer& lexer) const;
  // JSON has no place for a raw control character.
  bool IsFreeText() { return Admits(1); }
  bool Admits(uint8_t byte);
  bool Feed(uint8_t byte);

  const Grammar& grammar_;
  xgrammar::GrammarMatcher& matcher_;
  KeyLexer lexer_;
  Keys used_;
  Keys dead_ends_;  // starts of keys that can only become used ones
  // For the token that is being tried out.
  KeyLexer trial_ = lexer_;
  std::vector<ObjectKey> trial_keys_;
};

}  // namespace spillway
