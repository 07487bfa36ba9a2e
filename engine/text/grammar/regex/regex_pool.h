#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/text/grammar/regex/pattern.h"
#include "engine/text/grammar/work_budget.h"

namespace spillway {

// A regular set of texts. It is an index into its pool, where equal expressions share one.
using Regex = int32_t;

inline constexpr Regex kNoText = 0;
inline constexpr Regex kEmptyText = 1;
inline constexpr Regex kAnyChar = 2;
inline constexpr Regex kAnyText = 3;

// Regular expressions with intersection and complement, so that all the keywords about one value
// make one expression. Each is also a state of a deterministic automaton, whose successors are its
// Brzozowski derivatives.
//
// Once the budget is spent the results mean nothing, so callers ask it before they use them.
class RegexPool {
 public:
  // After a character in `chars`, what may follow.
  struct Step {
    CharRange chars;
    Regex next = kNoText;
  };

  struct RepeatedChars {
    CharSet chars;
    int32_t least = 0;
    int32_t most = 0;
  };

  explicit RegexPool(const WorkBudget& budget);

  Regex Chars(CharSet set);
  Regex Range(int32_t first, int32_t last) { return Chars({{first, last}}); }
  Regex Literal(std::string_view utf8);
  Regex Concat(Regex first, Regex second);
  Regex Concat(const std::vector<Regex>& parts);
  Regex Repeat(Regex part, int32_t least, int32_t most = kUnbounded);
  Regex Maybe(Regex part) { return Or({part, kEmptyText}); }
  Regex Or(const std::vector<Regex>& parts);
  Regex And(const std::vector<Regex>& parts);
  Regex Not(Regex part);
  // Runs of decimal digits that, written after a number with this remainder, give a multiple.
  Regex Multiples(int32_t factor, int32_t remainder = 0);

  [[nodiscard]] bool HasEmptyText(Regex regex) const { return nodes_[regex].has_empty_text; }
  // Sorted, apart, and never to kNoText. The reference lasts as long as the pool.
  const std::vector<Step>& Steps(Regex regex);
  Regex After(Regex regex, int32_t point);
  bool Matches(Regex regex, std::string_view utf8);
  // Regexes whose union it is. As states, they make a nondeterministic automaton.
  std::vector<Regex> Alternatives(Regex regex);
  // False too if the automaton is too large to tell.
  bool IsEmpty(Regex regex);
  // How many texts it has, up to `enough`.
  int64_t CountTexts(Regex regex, int64_t enough);
  [[nodiscard]] std::optional<RepeatedChars> AsRepeatedChars(Regex regex) const;

 private:
  enum class Op : uint8_t { kChars, kEmpty, kConcat, kRepeat, kOr, kAnd, kNot, kMultiples };

  struct Node {
    Op op = Op::kChars;
    bool has_empty_text = false;
    bool is_literal = false;
    std::optional<bool> is_empty;
    // Its parts, and after them any counts. For kChars, the ends of each range.
    std::vector<int32_t> operands;
    std::optional<std::vector<Step>> steps;
  };

  Regex Add(Node node);
  [[nodiscard]] std::vector<Regex> Flattened(Op op, const std::vector<Regex>& parts) const;
  bool HasLiteral(Regex regex, Regex literal);
  std::vector<Step> Derive(const Node& node);
  std::vector<Step> StepsThen(Regex first, Regex then);
  // `join` gets the successors of the lists that have one, for each range on which those agree.
  template <typename Join>
  std::vector<Step> Combine(const std::vector<const std::vector<Step>*>& lists, Join join);

  const WorkBudget& budget_;
  std::deque<Node> nodes_;
  absl::flat_hash_map<std::vector<int32_t>, Regex> known_;
};

}  // namespace spillway
