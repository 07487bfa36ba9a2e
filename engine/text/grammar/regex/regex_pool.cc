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
  Add({.op = Op::kEmpty, .has_empty_text = true, .is_literal = true, .is_empty = false});
  Chars(Complement({}));
  SPILLWAY_CHECK(Repeat(kAnyChar, 0) == kAnyText);
}

Regex RegexPool::Add(Node node) {
  std::vector<int32_t> key = node.operands;
  key.push_back(static_cast<int32_t>(node.op));
  const auto [entry, added] = known_.try_emplace(std::move(key), nodes_.size());
  if (added) nodes_.push_back(std::move(node));
  return entry->second;
}

Regex RegexPool::Chars(CharSet set) {
  Node node{.op = Op::kChars};
  for (const auto [first, last] : Normalized(std::move(set))) {
    node.operands.insert(node.operands.end(), {first, last});
  }
  node.is_literal = node.operands.size() == 2 && node.operands[0] == node.operands[1];
  node.is_empty = node.operands.empty();
  return Add(std::move(node));
}

Regex RegexPool::Literal(std::string_view utf8) {
  Regex text = kEmptyText;
  for (size_t at = utf8.size(); at > 0 && budget_.status().ok();) {
    const auto point = static_cast<int32_t>(PreviousCodePoint(utf8, at));
    text = Concat(Range(point, point), text);
  }
  return text;
}

Regex RegexPool::Concat(Regex first, Regex second) {
  if (first == kNoText || second == kNoText) return kNoText;
  if (second == kEmptyText) return first;
  if (first == kEmptyText || (second == kAnyText && HasEmptyText(first))) return second;
  Node node{.op = Op::kConcat,
            .has_empty_text = HasEmptyText(first) && HasEmptyText(second),
            .is_literal = nodes_[first].is_literal && nodes_[second].is_literal,
            .operands = {first, second}};
  if (nodes_[first].is_empty == false) node.is_empty = nodes_[second].is_empty;
  return Add(std::move(node));
}

Regex RegexPool::Concat(const std::vector<Regex>& parts) {
  Regex whole = kEmptyText;
  for (size_t i = parts.size(); i-- > 0;) whole = Concat(parts[i], whole);
  return whole;
}

Regex RegexPool::Repeat(Regex part, int32_t least, int32_t most) {
  if (least > most) return kNoText;
  if (HasEmptyText(part)) least = 0;
  if (most == 0 || part == kEmptyText) return kEmptyText;
  if (part == kNoText) return least == 0 ? kEmptyText : kNoText;
  if (least == 1 && most == 1) return part;
  return Add({.op = Op::kRepeat,
              .has_empty_text = least == 0,
              .is_empty = least == 0 ? false : nodes_[part].is_empty,
              .operands = {part, least, most}});
}

std::vector<Regex> RegexPool::Flattened(Op op, const std::vector<Regex>& parts) const {
  std::vector<Regex> flat;
  for (const Regex part : parts) {
    const Node& node = nodes_[part];
    if (node.op == op) {
      flat.insert(flat.end(), node.operands.begin(), node.operands.end());
    } else if (part != (op == Op::kOr ? kNoText : kAnyText)) {
      flat.push_back(part);
    }
  }
  std::ranges::sort(flat);
  flat.erase(std::ranges::unique(flat).begin(), flat.end());
  return flat;
}

Regex RegexPool::Or(const std::vector<Regex>& parts) {
  Node node{.op = Op::kOr, .operands = Flattened(Op::kOr, parts)};
  if (node.operands.size() < 2) return node.operands.empty() ? kNoText : node.operands[0];
  for (const Regex part : node.operands) {
    if (part == kAnyText) return kAnyText;
    if (HasEmptyText(part)) node.has_empty_text = true;
    if (nodes_[part].is_empty == false) node.is_empty = false;
  }
  return Add(std::move(node));
}

Regex RegexPool::And(const std::vector<Regex>& parts) {
  const std::vector<Regex> flat = Flattened(Op::kAnd, parts);
  if (flat.size() < 2) return flat.empty() ? kAnyText : flat[0];
  if (flat[0] == kNoText) return kNoText;
  for (const Regex literal : flat) {
    if (!nodes_[literal].is_literal) continue;
    const auto has_it = [&](Regex part) { return HasLiteral(part, literal); };
    return std::ranges::all_of(flat, has_it) ? literal : kNoText;
  }
  // Repeated classes, such as a length and [a-z]+, stay one, which a counter can follow.
  if (flat.size() == 2 && nodes_[flat[0]].op == Op::kRepeat && nodes_[flat[1]].op == Op::kRepeat) {
    const auto one = AsRepeatedChars(flat[0]);
    const auto other = AsRepeatedChars(flat[1]);
    if (one && other) {
      return Repeat(Chars(Intersection(one->chars, other->chars)),
                    std::max(one->least, other->least), std::min(one->most, other->most));
    }
  }
  const auto has_empty_text = [&](Regex part) { return HasEmptyText(part); };
  return Add({.op = Op::kAnd,
              .has_empty_text = std::ranges::all_of(flat, has_empty_text),
              .operands = flat});
}

Regex RegexPool::Not(Regex part) {
  if (part == kNoText) return kAnyText;
  if (part == kAnyText) return kNoText;
  if (nodes_[part].op == Op::kNot) return nodes_[part].operands[0];
  return Add({.op = Op::kNot, .has_empty_text = !HasEmptyText(part), .operands = {part}});
}

Regex RegexPool::Multiples(int32_t factor, int32_t remainder) {
  return Add({.op = Op::kMultiples,
              .has_empty_text = remainder == 0,
              .is_empty = false,
              .operands = {factor, remainder}});
}

const std::vector<RegexPool::Step>& RegexPool::Steps(Regex regex) {
  Node& node = nodes_[regex];
  if (!node.steps) node.steps = budget_.status().ok() ? Derive(node) : std::vector<Step>();
  return *node.steps;
}

template <typename Join>
std::vector<RegexPool::Step> RegexPool::Combine(const std::vector<const std::vector<Step>*>& lists,
                                                Join join) {
  std::vector<int32_t> cuts;
  for (const std::vector<Step>* list : lists) {
    for (const Step& step : *list) cuts.insert(cuts.end(), {step.chars.first, step.chars.last + 1});
  }
  std::ranges::sort(cuts);
  cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());
  std::vector<std::vector<Regex>> successors(cuts.size());
  for (const std::vector<Step>* list : lists) {
    if (!budget_.status().ok()) return {};
    for (const Step& step : *list) {
      size_t at = std::ranges::lower_bound(cuts, step.chars.first) - cuts.begin();
      for (; cuts[at] <= step.chars.last; ++at) successors[at].push_back(step.next);
    }
  }
  std::vector<Step> steps;
  for (size_t at = 0; at + 1 < cuts.size(); ++at) {
    const Regex next = successors[at].empty() ? kNoText : join(successors[at]);
    if (next == kNoText) continue;
    if (steps.empty() || steps.back().next != next || steps.back().chars.last + 1 != cuts[at]) {
      steps.push_back({.chars = {.first = cuts[at]}, .next = next});
    }
    steps.back().chars.last = cuts[at + 1] - 1;
  }
  return steps;
}

// Alternatives are kept at the top, where equal ones are seen to be equal.
std::vector<RegexPool::Step> RegexPool::StepsThen(Regex first, Regex then) {
  std::vector<Step> steps = Steps(first);
  for (Step& step : steps) {
    if (nodes_[step.next].op != Op::kOr) {
      step.next = Concat(step.next, then);
      continue;
    }
    std::vector<Regex> branches = nodes_[step.next].operands;
    for (Regex& branch : branches) branch = Concat(branch, then);
    step.next = Or(branches);
  }
  return steps;
}

std::vector<RegexPool::Step> RegexPool::Derive(const Node& node) {
  const std::vector<int32_t>& operands = node.operands;
  const auto any_of = [&](const std::vector<Regex>& nexts) { return Or(nexts); };
  std::vector<Step> steps;
  std::vector<const std::vector<Step>*> lists;
  switch (node.op) {
    case Op::kEmpty:
      break;
    case Op::kChars:
      for (size_t i = 0; i < operands.size(); i += 2) {
        steps.push_back({.chars = {operands[i], operands[i + 1]}, .next = kEmptyText});
      }
      break;
    case Op::kConcat:
      steps = StepsThen(operands[0], operands[1]);
      return HasEmptyText(operands[0]) ? Combine({&steps, &Steps(operands[1])}, any_of) : steps;
    case Op::kRepeat:
      return StepsThen(operands[0], Repeat(operands[0], std::max(operands[1] - 1, 0),
                                           operands[2] - (operands[2] == kUnbounded ? 0 : 1)));
    case Op::kOr:
    case Op::kAnd:
      for (const Regex part : operands) lists.push_back(&Steps(part));
      if (node.op == Op::kOr) return Combine(lists, any_of);
      return Combine(lists, [&](const std::vector<Regex>& nexts) {
        return nexts.size() == operands.size() ? And(nexts) : kNoText;
      });
    case Op::kNot:
      return Combine({&Steps(kAnyText), &Steps(operands[0])}, [&](const std::vector<Regex>& nexts) {
        return nexts.size() == 1 ? kAnyText : Not(nexts[1]);
      });
    case Op::kMultiples:
      for (int32_t digit = 0; digit < 10; ++digit) {
        steps.push_back({.chars = {'0' + digit, '0' + digit},
                         .next = Multiples(operands[0], (operands[1] * 10 + digit) % operands[0])});
      }
      break;
  }
  return steps;
}

Regex RegexPool::After(Regex regex, int32_t point) {
  const std::vector<Step>& steps = Steps(regex);
  const auto step =
      std::ranges::partition_point(steps, [&](const Step& s) { return s.chars.last < point; });
  return step != steps.end() && step->chars.first <= point ? step->next : kNoText;
}

bool RegexPool::HasLiteral(Regex regex, Regex literal) {
  while (regex != literal && regex != kNoText && !Steps(literal).empty()) {
    const Step& only = Steps(literal).front();
    regex = After(regex, only.chars.first);
    literal = only.next;
  }
  return regex == literal || HasEmptyText(regex);
}

bool RegexPool::Matches(Regex regex, std::string_view utf8) {
  for (size_t at = 0; at < utf8.size();) {
    regex = After(regex, static_cast<int32_t>(NextCodePoint(utf8, at)));
  }
  return HasEmptyText(regex);
}

std::vector<Regex> RegexPool::Alternatives(Regex regex) {
  constexpr size_t kMostProducts = 64;
  const Node& node = nodes_[regex];
  if (node.op == Op::kOr) return node.operands;
  if (node.op != Op::kAnd) return {regex};
  std::vector<Regex> products = {kAnyText};
  for (const Regex part : node.operands) {
    const std::vector<Regex> options = Alternatives(part);
    if (products.size() * options.size() > kMostProducts) return {regex};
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
    if (HasEmptyText(state) || nodes_[state].is_empty == false ||
        seen.size() > kMaxAutomatonStates) {
      return answer.emplace(false);
    }
    if (nodes_[state].is_empty == true) continue;
    for (const Step& step : Steps(state)) {
      if (seen.insert(step.next).second) left.push_back(step.next);
    }
  }
  for (const Regex state : seen) nodes_[state].is_empty = true;
  return true;
}

int64_t RegexPool::CountTexts(Regex regex, int64_t enough) {
  int64_t ended = 0;
  // The prefixes of one length, by the state that they reach. Each starts at least one text.
  for (std::map<Regex, int64_t> prefixes = {{regex, 1}}; !prefixes.empty();) {
    std::map<Regex, int64_t> longer;
    int64_t unended = 0;
    for (const auto& [state, count] : prefixes) {
      if (HasEmptyText(state)) ended += count;
      for (const auto& [chars, next] : Steps(state)) {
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
  RepeatedChars found{.least = repeat.operands[1], .most = repeat.operands[2]};
  const std::vector<int32_t>& ends = nodes_[repeat.operands[0]].operands;
  for (size_t i = 0; i < ends.size(); i += 2) found.chars.push_back({ends[i], ends[i + 1]});
  return found;
}

}  // namespace spillway
