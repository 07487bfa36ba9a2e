#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "engine/text/grammar/regex/automaton.h"

namespace spillway {

// A grammar in xgrammar's EBNF. Rules are known by their names.
class RuleList {
 public:
  explicit RuleList(RegexPool& pool) : pool_(pool) {}

  [[nodiscard]] RegexPool& pool() const { return pool_; }

  // Equal rules are written once.
  std::string Add(const std::vector<std::string>& alternatives);
  // For a rule that is named before it is written.
  std::string Reserve() { return fmt::format("r{}", count_++); }
  void Define(std::string_view name, const std::vector<std::string>& alternatives);

  // A rule for the table that AutomatonTable makes, if it makes one.
  std::optional<std::string> Automaton(Regex regex, Spelling spelling, std::string_view before = {},
                                       std::string_view after = {});
  // A rule for any of the texts, of which `after` is not empty. Unlike an automaton, it keeps a
  // counter for the length of a plain string, so that one mask serves for every length.
  std::optional<std::string> Texts(const std::vector<Regex>& texts, Spelling spelling,
                                   std::string_view before, std::string_view after);

  [[nodiscard]] std::string Finish(std::string_view root) const;

 private:
  std::optional<std::string> NewAutomaton(Regex regex, Spelling spelling, std::string_view before,
                                          std::string_view after);

  RegexPool& pool_;
  std::string text_;
  size_t count_ = 0;
  std::map<std::vector<std::string>, std::string> added_;
  std::map<std::tuple<Regex, Spelling, std::string, std::string>, std::optional<std::string>>
      automata_;
  // xgrammar's counter is fast only for a rule that is used in no other way.
  std::map<std::pair<Regex, Spelling>, std::optional<std::string>> counted_chars_;
};

// ASCII text, as an element of a rule.
std::string Quoted(std::string_view text);
// `{least,most}`, to follow an element.
std::string RepeatSuffix(int32_t least, int32_t most);

}  // namespace spillway
