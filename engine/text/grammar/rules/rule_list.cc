#include "engine/text/grammar/rules/rule_list.h"

#include "engine/text/json_strings.h"

namespace spillway {
namespace {

// An automaton has a mask for each length, and each may take a pass over the whole vocabulary.
bool NeedsCounter(const RegexPool::RepeatedChars& repeat) {
  constexpr int32_t kLongestCheapRun = 16;
  const int32_t states = repeat.max == kUnbounded ? repeat.min : repeat.max;
  return states > (repeat.chars.back().last > 0x7F ? 1 : kLongestCheapRun);
}

}  // namespace

std::string RuleList::Add(const std::vector<std::string>& alternatives) {
  std::string& name = added_[alternatives];
  if (name.empty()) {
    name = Reserve();
    Define(name, alternatives);
  }
  return name;
}

void RuleList::Define(std::string_view name, const std::vector<std::string>& alternatives) {
  text_ += name;
  for (const std::string& alternative : alternatives) {
    text_ += &alternative == alternatives.data() ? " ::= " : " | ";
    text_ += alternative;
  }
  text_ += '\n';
}

std::optional<std::string> RuleList::NewAutomaton(Regex regex, CharEncoding encoding,
                                                  std::string_view before, std::string_view after) {
  const std::optional<std::string> table = AutomatonTable(pool_, regex, encoding, before, after);
  if (!table) return std::nullopt;
  std::string name = Reserve();
  text_ += fmt::format("{} ::= Regex(\"{}\")\n", name, *table);
  return name;
}

std::optional<std::string> RuleList::Automaton(Regex regex, CharEncoding encoding,
                                               std::string_view before, std::string_view after) {
  const auto [entry, added] =
      automata_.try_emplace({regex, encoding, std::string(before), std::string(after)});
  if (added) entry->second = NewAutomaton(regex, encoding, before, after);
  return entry->second;
}

std::optional<std::string> RuleList::Texts(const std::vector<Regex>& texts, CharEncoding encoding,
                                           std::string_view before, std::string_view after) {
  std::vector<std::string> alternatives;
  std::vector<Regex> uncounted;
  for (const Regex text : texts) {
    const std::optional<RegexPool::RepeatedChars> repeat = pool_.AsRepeatedChars(text);
    if (!repeat || !NeedsCounter(*repeat)) {
      uncounted.push_back(text);
      continue;
    }
    const Regex chars = pool_.Chars(repeat->chars);
    std::optional<std::string>& one = counted_chars_[{chars, encoding}];
    if (!one) one = NewAutomaton(chars, encoding, {}, {});
    if (!one) return std::nullopt;
    alternatives.push_back(fmt::format("{} {}{} {}", QuoteJson(before), *one,
                                       RepeatSuffix(repeat->min, repeat->max), QuoteJson(after)));
  }
  if (!uncounted.empty()) {
    // In JSON the closing quote can be part of the automaton, so that its masks leave fewer tokens
    // undecided.
    const bool whole = encoding == CharEncoding::kJson;
    const auto rule = Automaton(pool_.Or(uncounted), encoding, before, whole ? after : "");
    if (!rule) return std::nullopt;
    alternatives.push_back(whole ? *rule : *rule + ' ' + QuoteJson(after));
  }
  return Add(alternatives);
}

std::string RuleList::Finish(std::string_view root) const {
  return fmt::format("root ::= {}\n{}", root, text_);
}

std::string RepeatSuffix(int32_t min, int32_t max) {
  return max == kUnbounded ? fmt::format("{{{},}}", min) : fmt::format("{{{},{}}}", min, max);
}

}  // namespace spillway
