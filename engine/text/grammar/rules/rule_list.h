#pragma once

// Collects the rules of a grammar in xgrammar's EBNF. A piece of EBNF is passed around as a string,
// and a rule as its name. A literal is written as a JSON string, and must be ASCII.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "engine/text/grammar/regex/automaton.h"

namespace spillway {

class RuleList {
 public:
  explicit RuleList(RegexPool& pool) : pool_(pool) {}

  [[nodiscard]] RegexPool& pool() const { return pool_; }

  // Adds a rule and returns its name. Equal rules are written only once.
  std::string Add(const std::vector<std::string>& alternatives);
  // Names a rule that Define will write later, as a recursive rule needs.
  std::string Reserve() { return fmt::format("r{}", count_++); }
  void Define(std::string_view name, const std::vector<std::string>& alternatives);

  // Adds a rule for the table from AutomatonTable. Returns nothing if that is too large.
  std::optional<std::string> Automaton(Regex regex, CharEncoding encoding,
                                       std::string_view before = {}, std::string_view after = {});
  // Adds a rule for any of `texts` between `before` and `after`, which must not be empty. Unlike
  // Automaton, it uses a counter for the length of a plain string, so that one mask serves for
  // every length.
  std::optional<std::string> Texts(const std::vector<Regex>& texts, CharEncoding encoding,
                                   std::string_view before, std::string_view after);

  [[nodiscard]] std::string Finish(std::string_view root) const;

 private:
  std::optional<std::string> NewAutomaton(Regex regex, CharEncoding encoding,
                                          std::string_view before, std::string_view after);

  RegexPool& pool_;
  std::string text_;
  size_t count_ = 0;
  std::map<std::vector<std::string>, std::string> added_;
  std::map<std::tuple<Regex, CharEncoding, std::string, std::string>, std::optional<std::string>>
      automata_;
  // xgrammar's counter is fast only for a rule that is used in no other way.
  std::map<std::pair<Regex, CharEncoding>, std::optional<std::string>> counted_chars_;
};

// The quantifier `{min,max}`, to follow an element.
std::string RepeatSuffix(int32_t min, int32_t max);

}  // namespace spillway
