#include "engine/text/grammar/regex/regex_pool.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "engine/text/grammar/grammar_limits.h"
#include "engine/text/utf8.h"

namespace spillway {

RegexPool::RegexPool(const WorkBudget& budget) : budget_(budget) {
  Chars({});
  Add({.op = Op::kEmpty, .matches_empty = true, .is_literal = true, .is_empty = false});
  Chars(Complement({}));
  SPILLWAY_CHECK(Repeat(kAnyChar, 0) == kAnyString);
}

Regex RegexPool::Add(Node node) {
  std::vector<int32_t> key = node.operands;
  key.push_back(static_cast<int32_t>(node.op));
  const auto [entry, added] = known_.try_emplace(std::move(key), nodes_.size());
  if (added) nodes_.push_back(std::move(node));
  return entry->second;
}

Regex RegexPool::Chars(CharClass set) {
  Node node{.op = Op::kChars};
  for (const auto [first, last] : Normalized(std::move(set))) {
    node.operands.insert(node.operands.end(), {first, last});
  }
  node.is_literal = node.operands.size() == 2 && node.operands[0] == node.operands[1];
  node.is_empty = node.operands.empty();
  return Add(std::move(node));
}

Regex RegexPool::Literal(std::string_view utf8) {
  Regex text = kEmptyString;
  for (size_t at = utf8.size(); at > 0 && budget_.status().ok();) {
    const auto point = static_cast<int32_t>(PreviousCodePoint(utf8, at));
    text = Concat(Range(point, point), text);
  }
  return text;
}

Regex RegexPool::Concat(Regex first, Regex second) {
  if (first == kEmptySet || second == kEmptySet) return kEmptySet;
  if (second == kEmptyString) return first;
  if (first == kEmptyString || (second == kAnyString && MatchesEmpty(first))) return second;
  Node node{.op = Op::kConcat,
            .matches_empty = MatchesEmpty(first) && MatchesEmpty(second),
            .is_literal = nodes_[first].is_literal && nodes_[second].is_literal,
            .operands = {first, second}};
  if (nodes_[first].is_empty == false) node.is_empty = nodes_[second].is_empty;
  return Add(std::move(node));
}

Regex RegexPool::Concat(const std::vector<Regex>& parts) {
  Regex whole = kEmptyString;
  for (size_t i = parts.size(); i-- > 0;) whole = Concat(parts[i], whole);
  return whole;
}

Regex RegexPool::Repeat(Regex part, int32_t min, int32_t max) {
  if (min > max) return kEmptySet;
  if (MatchesEmpty(part)) min = 0;
  if (max == 0 || part == kEmptyString) return kEmptyString;
  if (part == kEmptySet) return min == 0 ? kEmptyString : kEmptySet;
  if (min == 1 && max == 1) return part;
  return Add({.op = Op::kRepeat,
              .matches_empty = min == 0,
              .is_empty = min == 0 ? false : nodes_[part].is_empty,
              .operands = {part, min, max}});
}

std::vector<Regex> RegexPool::Flattened(Op op, const std::vector<Regex>& parts) const {
  std::vector<Regex> flat;
  for (const Regex part : parts) {
    const Node& node = nodes_[part];
    if (node.op == op) {
      flat.insert(flat.end(), node.operands.begin(), node.operands.end());
    } else if (part != (op == Op::kOr ? kEmptySet : kAnyString)) {
      flat.push_back(part);
    }
  }
  std::ranges::sort(flat);
  flat.erase(std::ranges::unique(flat).begin(), flat.end());
  return flat;
}

Regex RegexPool::Or(const std::vector<Regex>& parts) {
  Node node{.op = Op::kOr, .operands = Flattened(Op::kOr, parts)};
  if (node.operands.size() < 2) return node.operands.empty() ? kEmptySet : node.operands[0];
  for (const Regex part : node.operands) {
    if (part == kAnyString) return kAnyString;
    if (MatchesEmpty(part)) node.matches_empty = true;
    if (nodes_[part].is_empty == false) node.is_empty = false;
  }
  return Add(std::move(node));
}

Regex RegexPool::And(const std::vector<Regex>& parts) {
  const std::vector<Regex> flat = Flattened(Op::kAnd, parts);
  if (flat.size() < 2) return flat.empty() ? kAnyString : flat[0];
  if (flat[0] == kEmptySet) return kEmptySet;
  for (const Regex literal : flat) {
    if (!nodes_[literal].is_literal) continue;
    const auto has_it = [&](Regex part) { return HasLiteral(part, literal); };
    return std::ranges::all_of(flat, has_it) ? literal : kEmptySet;
  }
  // The intersection of two repeated classes, such as a length limit and [a-z]+, is kept as one
  // repeated class, which xgrammar can follow with a counter.
  if (flat.size() == 2 && nodes_[flat[0]].op == Op::kRepeat && nodes_[flat[1]].op == Op::kRepeat) {
    const auto one = AsRepeatedChars(flat[0]);
    const auto other = AsRepeatedChars(flat[1]);
    if (one && other) {
      return Repeat(Chars(Intersection(one->chars, other->chars)), std::max(one->min, other->min),
                    std::min(one->max, other->max));
    }
  }
  const auto matches_empty = [&](Regex part) { return MatchesEmpty(part); };
  return Add({.op = Op::kAnd,
              .matches_empty = std::ranges::all_of(flat, matches_empty),
              .operands = flat});
}

Regex RegexPool::Not(Regex part) {
  if (part == kEmptySet) return kAnyString;
  if (part == kAnyString) return kEmptySet;
  if (nodes_[part].op == Op::kNot) return nodes_[part].operands[0];
  return Add({.op = Op::kNot, .matches_empty = !MatchesEmpty(part), .operands = {part}});
}

Regex RegexPool::Multiples(int32_t factor, int32_t remainder) {
  return Add({.op = Op::kMultiples,
              .matches_empty = remainder == 0,
              .is_empty = false,
              .operands = {factor, remainder}});
}

const std::vector<RegexPool::Transition>& RegexPool::Transitions(Regex regex) {
  Node& node = nodes_[regex];
  if (!node.transitions)
    node.transitions = budget_.status().ok() ? Derive(node) : std::vector<Transition>();
  return *node.transitions;
}

template <typename Join>
std::vector<RegexPool::Transition> RegexPool::Combine(
    const std::vector<const std::vector<Transition>*>& lists, Join join) {
  std::vector<int32_t> boundaries;
  for (const std::vector<Transition>* list : lists) {
    for (const Transition& transition : *list)
      boundaries.insert(boundaries.end(), {transition.chars.first, transition.chars.last + 1});
  }
  std::ranges::sort(boundaries);
  boundaries.erase(std::ranges::unique(boundaries).begin(), boundaries.end());
  std::vector<std::vector<Regex>> successors(boundaries.size());
  for (const std::vector<Transition>* list : lists) {
    if (!budget_.status().ok()) return {};
    for (const Transition& transition : *list) {
      size_t at = std::ranges::lower_bound(boundaries, transition.chars.first) - boundaries.begin();
      for (; boundaries[at] <= transition.chars.last; ++at)
        successors[at].push_back(transition.next);
    }
  }
  std::vector<Transition> transitions;
  for (size_t at = 0; at + 1 < boundaries.size(); ++at) {
    const Regex next = successors[at].empty() ? kEmptySet : join(successors[at]);
    if (next == kEmptySet) continue;
    if (transitions.empty() || transitions.back().next != next ||
        transitions.back().chars.last + 1 != boundaries[at]) {
      transitions.push_back({.chars = {.first = boundaries[at]}, .next = next});
    }
    transitions.back().chars.last = boundaries[at + 1] - 1;
  }
  return transitions;
}

// The transitions of `first` followed by `then`. Concatenation is distributed over alternatives, so
// that equal states are recognized as equal.
std::vector<RegexPool::Transition> RegexPool::TransitionsThen(Regex first, Regex then) {
  std::vector<Transition> transitions = Transitions(first);
  for (Transition& transition : transitions) {
    if (nodes_[transition.next].op != Op::kOr) {
      transition.next = Concat(transition.next, then);
      continue;
    }
    std::vector<Regex> branches = nodes_[transition.next].operands;
    for (Regex& branch : branches) branch = Concat(branch, then);
    transition.next = Or(branches);
  }
  return transitions;
}

std::vector<RegexPool::Transition> RegexPool::Derive(const Node& node) {
  const std::vector<int32_t>& operands = node.operands;
  const auto any_of = [&](const std::vector<Regex>& nexts) { return Or(nexts); };
  std::vector<Transition> transitions;
  std::vector<const std::vector<Transition>*> lists;
  switch (node.op) {
    case Op::kEmpty:
      break;
    case Op::kChars:
      for (size_t i = 0; i < operands.size(); i += 2) {
        transitions.push_back({.chars = {operands[i], operands[i + 1]}, .next = kEmptyString});
      }
      break;
    case Op::kConcat:
      transitions = TransitionsThen(operands[0], operands[1]);
      return MatchesEmpty(operands[0]) ? Combine({&transitions, &Transitions(operands[1])}, any_of)
                                       : transitions;
    case Op::kRepeat:
      return TransitionsThen(operands[0],
                             Repeat(operands[0], std::max(operands[1] - 1, 0),
                                    operands[2] - (operands[2] == kUnbounded ? 0 : 1)));
    case Op::kOr:
    case Op::kAnd:
      for (const Regex part : operands) lists.push_back(&Transitions(part));
      if (node.op == Op::kOr) return Combine(lists, any_of);
      return Combine(lists, [&](const std::vector<Regex>& nexts) {
        return nexts.size() == operands.size() ? And(nexts) : kEmptySet;
      });
    case Op::kNot:
      return Combine({&Transitions(kAnyString), &Transitions(operands[0])},
                     [&](const std::vector<Regex>& nexts) {
                       return nexts.size() == 1 ? kAnyString : Not(nexts[1]);
                     });
    case Op::kMultiples:
      for (int32_t digit = 0; digit < 10; ++digit) {
        transitions.push_back(
            {.chars = {'0' + digit, '0' + digit},
             .next = Multiples(operands[0], (operands[1] * 10 + digit) % operands[0])});
      }
      break;
  }
  return transitions;
}

Regex RegexPool::Derivative(Regex regex, int32_t point) {
  const std::vector<Transition>& transitions = Transitions(regex);
  const auto transition = std::ranges::partition_point(
      transitions, [&](const Transition& s) { return s.chars.last < point; });
  return transition != transitions.end() && transition->chars.first <= point ? transition->next
                                                                             : kEmptySet;
}

bool RegexPool::HasLiteral(Regex regex, Regex literal) {
  while (regex != literal && regex != kEmptySet && !Transitions(literal).empty()) {
    const Transition& only = Transitions(literal).front();
    regex = Derivative(regex, only.chars.first);
    literal = only.next;
  }
  return regex == literal || MatchesEmpty(regex);
}

bool RegexPool::Matches(Regex regex, std::string_view utf8) {
  for (size_t at = 0; at < utf8.size();) {
    regex = Derivative(regex, static_cast<int32_t>(NextCodePoint(utf8, at)));
  }
  return MatchesEmpty(regex);
}

std::vector<Regex> RegexPool::Alternatives(Regex regex) {
  constexpr size_t kMaxProducts = 64;
  const Node& node = nodes_[regex];
  if (node.op == Op::kOr) return node.operands;
  if (node.op != Op::kAnd) return {regex};
  std::vector<Regex> products = {kAnyString};
  for (const Regex part : node.operands) {
    const std::vector<Regex> options = Alternatives(part);
    if (products.size() * options.size() > kMaxProducts) return {regex};
    for (const Regex product : std::exchange(products, {})) {
      for (const Regex option : options) products.push_back(And({product, option}));
    }
  }
  return products;
}

bool RegexPool::IsEmpty(Regex regex) {
  std::optional<bool>& answer = nodes_[regex].is_empty;
  if (answer) return *answer;
  std::set<Regex> seen = {regex};
  for (std::vector<Regex> left = {regex}; !left.empty();) {
    const Regex state = left.back();
    left.pop_back();
    if (MatchesEmpty(state) || nodes_[state].is_empty == false ||
        seen.size() > kMaxAutomatonStates) {
      return answer.emplace(false);
    }
    if (nodes_[state].is_empty == true) continue;
    for (const Transition& transition : Transitions(state)) {
      if (seen.insert(transition.next).second) left.push_back(transition.next);
    }
  }
  for (const Regex state : seen) nodes_[state].is_empty = true;
  return true;
}

int64_t RegexPool::CountStrings(Regex regex, int64_t enough) {
  int64_t ended = 0;
  // Counts the prefixes of one length by the state that they reach. Each starts at least one
  // string.
  for (std::map<Regex, int64_t> prefixes = {{regex, 1}}; !prefixes.empty();) {
    std::map<Regex, int64_t> longer;
    int64_t unended = 0;
    for (const auto& [state, count] : prefixes) {
      if (MatchesEmpty(state)) ended += count;
      for (const auto& [chars, next] : Transitions(state)) {
        if (IsEmpty(next)) continue;
        const int64_t added = count * (chars.last - chars.first + 1);
        longer[next] += added;
        unended += added;
        if (ended + unended >= enough) return enough;
      }
    }
    if (ended >= enough || !budget_.status().ok()) return enough;
    prefixes = std::move(longer);
  }
  return ended;
}

std::optional<RegexPool::RepeatedChars> RegexPool::AsRepeatedChars(Regex regex) const {
  const Node& repeat = nodes_[regex];
  if (repeat.op != Op::kRepeat || nodes_[repeat.operands[0]].op != Op::kChars) return std::nullopt;
  RepeatedChars found{.min = repeat.operands[1], .max = repeat.operands[2]};
  const std::vector<int32_t>& ends = nodes_[repeat.operands[0]].operands;
  for (size_t i = 0; i < ends.size(); i += 2) found.chars.push_back({ends[i], ends[i + 1]});
  return found;
}

}  // namespace spillway
