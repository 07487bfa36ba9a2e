#include "engine/text/grammar/rules/rule_list.h"

#include <nlohmann/json.hpp>

namespace spillway {
namespace {

// An automaton has a mask for each length, and each may take a pass over the whole vocabulary.
bool NeedsCounter(const RegexPool::RepeatedChars& repeat) {
  constexpr int32_t kLongestCheapRun = 16;
  const int32_t states = repeat.most == kUnbounded ? repeat.least : repeat.most;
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

std::optional<std::string> RuleList::NewAutomaton(Regex regex, Spelling spelling,
                                                  std::string_view before, std::string_view after) {
  const std::optional<std::string> table = AutomatonTable(pool_, regex, spelling, before, after);
  if (!table) return std::nullopt;
  std::string name = Reserve();
  text_ += fmt::format("{} ::= Regex(\"{}\")\n", name, *table);
  return name;
}

std::optional<std::string> RuleList::Automaton(Regex regex, Spelling spelling,
                                               std::string_view before, std::string_view after) {
  const auto [entry, added] =
      automata_.try_emplace({regex, spelling, std::string(before), std::string(after)});
  if (added) entry->second = NewAutomaton(regex, spelling, before, after);
  return entry->second;
}

std::optional<std::string> RuleList::Texts(const std::vector<Regex>& texts, Spelling spelling,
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
    std::optional<std::string>& one = counted_chars_[{chars, spelling}];
    if (!one) one = NewAutomaton(chars, spelling, {}, {});
    if (!one) return std::nullopt;
    alternatives.push_back(fmt::format("{} {}{} {}", Quoted(before), *one,
                                       RepeatSuffix(repeat->least, repeat->most), Quoted(after)));
  }
  if (!uncounted.empty()) {
    // In JSON the closing quote can be part of the automaton, which makes its masks surer.
    const bool whole = spelling == Spelling::kJson;
    const auto rule = Automaton(pool_.Or(uncounted), spelling, before, whole ? after : "");
    if (!rule) return std::nullopt;
    alternatives.push_back(whole ? *rule : *rule + ' ' + Quoted(after));
  }
  return Add(alternatives);
}

std::string RuleList::Finish(std::string_view root) const {
  return fmt::format("root ::= {}\n{}", root, text_);
}

std::string Quoted(std::string_view text) { return nlohmann::json(text).dump(); }

std::string RepeatSuffix(int32_t least, int32_t most) {
  return most == kUnbounded ? fmt::format("{{{},}}", least) : fmt::format("{{{},{}}}", least, most);
}

}  // namespace spillway
