#pragma once

// Regular expressions with intersection and complement, so that all of a schema's keywords about
// one string or number combine into one expression. Each expression is also a state of a DFA, whose
// successors are its Brzozowski derivatives.

#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/text/grammar/regex/regex_parser.h"
#include "engine/text/grammar/work_budget.h"

namespace spillway {

// A regular language, as an index into its pool. Equal expressions share an index.
using Regex = int32_t;

inline constexpr Regex kEmptySet = 0;
inline constexpr Regex kEmptyString = 1;
inline constexpr Regex kAnyChar = 2;
inline constexpr Regex kAnyString = 3;

// Results are meaningless once the budget is spent, so callers must check it before using them.
class RegexPool {
 public:
  // After a character in `chars`, the rest of the string must match `next`.
  struct Transition {
    CharRange chars;
    Regex next = kEmptySet;
  };

  struct RepeatedChars {
    CharClass chars;
    int32_t min = 0;
    int32_t max = 0;
  };

  explicit RegexPool(const WorkBudget& budget);

  Regex Chars(CharClass set);
  Regex Range(int32_t first, int32_t last) { return Chars({{first, last}}); }
  Regex Literal(std::string_view utf8);
  Regex Concat(Regex first, Regex second);
  Regex Concat(const std::vector<Regex>& parts);
  Regex Repeat(Regex part, int32_t min, int32_t max = kUnbounded);
  Regex Maybe(Regex part) { return Or({part, kEmptyString}); }
  Regex Or(const std::vector<Regex>& parts);
  Regex And(const std::vector<Regex>& parts);
  Regex Not(Regex part);
  // The strings of decimal digits that give a multiple of `factor` when they are appended to a
  // number with this remainder.
  Regex Multiples(int32_t factor, int32_t remainder = 0);

  [[nodiscard]] bool MatchesEmpty(Regex regex) const { return nodes_[regex].matches_empty; }
  // The transitions are sorted and disjoint, and never lead to kEmptySet. The reference lasts as
  // long as the pool.
  const std::vector<Transition>& Transitions(Regex regex);
  Regex Derivative(Regex regex, int32_t point);
  bool Matches(Regex regex, std::string_view utf8);
  // Splits a regex into regexes whose union it is. Used as states, those form an NFA.
  std::vector<Regex> Alternatives(Regex regex);
  // Also returns false if the automaton is too large to search.
  bool IsEmpty(Regex regex);
  // Counts the strings that match, and stops at `enough`.
  int64_t CountStrings(Regex regex, int64_t enough);
  // Returns nothing unless the regex is one repeated character class, such as [a-z]{2,8}.
  [[nodiscard]] std::optional<RepeatedChars> AsRepeatedChars(Regex regex) const;

 private:
  enum class Op : uint8_t { kChars, kEmpty, kConcat, kRepeat, kOr, kAnd, kNot, kMultiples };

  struct Node {
    Op op = Op::kChars;
    bool matches_empty = false;
    bool is_literal = false;
    std::optional<bool> is_empty;
    // The subexpressions, followed by any counts. For kChars, the two ends of each range.
    std::vector<int32_t> operands;
    std::optional<std::vector<Transition>> transitions;
  };

  Regex Add(Node node);
  [[nodiscard]] std::vector<Regex> Flattened(Op op, const std::vector<Regex>& parts) const;
  bool HasLiteral(Regex regex, Regex literal);
  std::vector<Transition> Derive(const Node& node);
  std::vector<Transition> TransitionsThen(Regex first, Regex then);
  // Merges lists of transitions. For each range of characters on which no list changes, `join`
  // receives the successors from the lists that have one.
  template <typename Join>
  std::vector<Transition> Combine(const std::vector<const std::vector<Transition>*>& lists,
                                  Join join);

  const WorkBudget& budget_;
  std::deque<Node> nodes_;
  absl::flat_hash_map<std::vector<int32_t>, Regex> known_;
};

}  // namespace spillway
