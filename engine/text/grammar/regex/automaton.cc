#include "engine/text/grammar/regex/automaton.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "engine/text/grammar/grammar_limits.h"

namespace spillway {
namespace {

// Turns a character class into a regex over the bytes that encode its characters.
class CharEncoder {
 public:
  CharEncoder(RegexPool& pool, CharEncoding encoding) : pool_(pool), encoding_(encoding) {}

  Regex Encode(const CharClass& set) {
    const Regex chars = pool_.Chars(set);
    if (encoding_ == CharEncoding::kByte) return chars;
    const auto [known, added] = known_.try_emplace(chars);
    if (added) known->second = encoding_ == CharEncoding::kUtf8 ? Utf8(set) : Json(set);
    return known->second;
  }

 private:
  // Matches the numbers in a range, written as `count` digits of `bits` bits each. `digit` encodes
  // a range of one digit, and is told how many digits follow.
  template <typename Digit>
  Regex Digits(CharRange range, int count, int bits, const Digit& digit) {
    if (count == 0) return kEmptyString;
    const int shift = bits * (count - 1);
    const int32_t low_bits = (1 << shift) - 1;
    std::vector<Regex> pieces;
    for (int32_t first = range.first; first <= range.last;) {
      // This piece is either a run of whole blocks, or a part of one block.
      int32_t last = std::min(range.last, first | low_bits);
      if (last - first == low_bits) last = ((range.last + 1) & ~low_bits) - 1;
      const Regex rest = Digits({first & low_bits, last & low_bits}, count - 1, bits, digit);
      pieces.push_back(pool_.Concat(digit(first >> shift, last >> shift, count - 1), rest));
      first = last + 1;
    }
    return pool_.Or(pieces);
  }

  Regex Utf8(const CharClass& set) {
    std::vector<Regex> forms = {pool_.Chars(Intersection(set, {{0, 0x7F}}))};
    int size = 2;
    for (const CharRange sized : CharClass{{0x80, 0x7FF}, {0x800, 0xFFFF}, {0x10000, 0x10FFFF}}) {
      const auto byte = [&](int32_t first, int32_t last, int following) {
        const int32_t mark = following == size - 1 ? (0xFF00 >> size) & 0xFF : 0x80;
        return pool_.Range(mark | first, mark | last);
      };
      for (const CharRange range : Intersection(set, {sized})) {
        forms.push_back(Digits(range, size, 6, byte));
      }
      ++size;
    }
    return pool_.Or(forms);
  }

  Regex UnicodeEscape(CharRange range) {
    const auto hex = [&](int32_t first, int32_t last, int /*following*/) {
      CharClass digits = {{'0' + first, '0' + std::min(last, 9)}};
      for (const char ten : {'a', 'A'}) {
        digits.push_back({ten + std::max(first - 10, 0), ten + last - 10});
      }
      return pool_.Chars(std::move(digits));
    };
    return pool_.Concat(pool_.Literal("\\u"), Digits(range, 4, 4, hex));
  }

  Regex Json(const CharClass& set) {
    const CharClass unprintable = {{0, 0x1F}, {0x7F, kLastCodePoint}};
    const CharClass plain = Complement({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
    std::vector<Regex> forms = {Utf8(Intersection(set, plain))};
    constexpr std::string_view kEscaped = "\"\\/\b\f\n\r\t";
    constexpr std::string_view kLetters = "\"\\/bfnrt";
    for (size_t i = 0; i < kEscaped.size(); ++i) {
      if (Intersection(set, {{kEscaped[i], kEscaped[i]}}).empty()) continue;
      forms.push_back(pool_.Literal(std::string{'\\', kLetters[i]}));
    }
    // A class of printable ASCII gets no \u escapes. Nobody writes a date or a name with them, and
    // they would be most of its automaton.
    if (Intersection(set, unprintable).empty()) return pool_.Or(forms);
    for (const CharRange range : Intersection(set, {{0, 0xFFFF}})) {
      forms.push_back(UnicodeEscape(range));
    }
    const auto surrogate = [&](int32_t first, int32_t last, int following) {
      const int32_t base = following == 1 ? 0xD800 : 0xDC00;
      return UnicodeEscape({base + first, base + last});
    };
    for (const auto [first, last] : Intersection(set, {{0x10000, kLastCodePoint}})) {
      forms.push_back(Digits({first - 0x10000, last - 0x10000}, 2, 10, surrogate));
    }
    return pool_.Or(forms);
  }

  RegexPool& pool_;
  const CharEncoding encoding_;
  absl::flat_hash_map<Regex, Regex> known_;
};

// Numbers states in the order in which they are found.
template <typename State>
struct StateNumbers {
  size_t NumberOf(const State& state) {
    const auto [entry, added] = numbers.try_emplace(state, states.size());
    if (added) states.push_back(state);
    return entry->second;
  }

  std::vector<State> states;
  absl::flat_hash_map<State, size_t> numbers;
};

// The states of an automaton over characters.
class CharAutomaton {
 public:
  // In an NFA, a transition leads to each alternative of its derivative separately.
  CharAutomaton(RegexPool& pool, bool deterministic) : pool_(pool), deterministic_(deterministic) {}

  // Returns false if there are more than `max` states.
  bool FindStates(Regex start, size_t max) {
    StateNumbers<Regex> found;
    found.NumberOf(start);
    std::vector<std::vector<Regex>> sources(1);
    std::vector<Regex> left;
    for (size_t i = 0; i < found.states.size(); ++i) {
      if (found.states.size() > max) return false;
      const Regex state = found.states[i];
      if (pool_.MatchesEmpty(state)) left.push_back(state);
      for (const auto& [next, chars] : Successors(state)) {
        const size_t target = found.NumberOf(next);
        sources.resize(found.states.size());
        sources[target].push_back(state);
      }
    }
    while (!left.empty()) {
      const Regex state = left.back();
      left.pop_back();
      if (!live_.insert(state).second) continue;
      const std::vector<Regex>& before = sources[found.NumberOf(state)];
      left.insert(left.end(), before.begin(), before.end());
    }
    return true;
  }

  // Whether an accepting state can be reached from this one.
  [[nodiscard]] bool IsLive(Regex state) const { return live_.contains(state); }

  std::map<Regex, CharClass> Successors(Regex state) {
    std::map<Regex, CharClass> successors;
    for (const auto& [chars, next] : pool_.Transitions(state)) {
      if (deterministic_) {
        successors[next].push_back(chars);
        continue;
      }
      for (const Regex part : pool_.Alternatives(next)) successors[part].push_back(chars);
    }
    return successors;
  }

 private:
  RegexPool& pool_;
  const bool deterministic_;
  absl::flat_hash_set<Regex> live_;
};

// A DFA is quicker to follow than an NFA, but for a pattern such as a.{20}$ it is huge.
std::optional<CharAutomaton> FindAutomaton(RegexPool& pool, Regex regex) {
  constexpr size_t kFewStates = 4096;
  for (const size_t max : {kFewStates, kMaxAutomatonStates}) {
    for (const bool deterministic : {true, false}) {
      CharAutomaton automaton(pool, deterministic);
      if (automaton.FindStates(regex, max)) return automaton;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> AutomatonTable(RegexPool& pool, Regex regex, CharEncoding encoding,
                                          std::string_view before, std::string_view after) {
  std::optional<CharAutomaton> automaton = FindAutomaton(pool, regex);
  if (!automaton) return std::nullopt;
  CharEncoder encoder(pool, encoding);
  // A state over bytes lists the ways in which the current character may be completed. Each is a
  // pair of the bytes that it still needs and the regex for the text after it.
  using Continuations = std::vector<std::pair<Regex, Regex>>;
  constexpr Regex kFinished = kEmptySet;
  StateNumbers<Continuations> found;
  found.NumberOf({{pool.Literal(before), regex}});
  std::string table;
  for (size_t i = 0; i < found.states.size(); ++i) {
    if (found.states.size() > 4 * kMaxAutomatonStates) return std::nullopt;
    Continuations continuations = found.states[i];
    bool accepts = false;
    if (const auto [bytes, rest] = continuations[0]; bytes == kEmptyString) {
      continuations.clear();
      for (const auto& [next, chars] : automaton->Successors(rest)) {
        if (automaton->IsLive(next)) continuations.emplace_back(encoder.Encode(chars), next);
      }
      if (pool.MatchesEmpty(rest)) continuations.emplace_back(pool.Literal(after), kFinished);
      accepts = rest == kFinished || (pool.MatchesEmpty(rest) && after.empty());
    }
    table += accepts ? "@y" : "@n";

    std::vector<int32_t> boundaries;
    for (const auto& continuation : continuations) {
      for (const auto& [range, next] : pool.Transitions(continuation.first)) {
        boundaries.insert(boundaries.end(), {range.first, range.last + 1});
      }
    }
    std::ranges::sort(boundaries);
    boundaries.erase(std::ranges::unique(boundaries).begin(), boundaries.end());
    for (size_t at = 0; at + 1 < boundaries.size(); ++at) {
      const auto add_edge = [&](const Continuations& target) {
        fmt::format_to(std::back_inserter(table), " {:x}{:02x}{:02x}", found.NumberOf(target),
                       boundaries[at], boundaries[at + 1] - 1);
      };
      Continuations unfinished;
      for (const auto& [bytes, rest] : continuations) {
        const Regex next = pool.Derivative(bytes, boundaries[at]);
        if (next == kEmptyString) {
          add_edge({{next, rest}});
        } else if (next != kEmptySet) {
          unfinished.emplace_back(next, rest);
        }
      }
      if (!unfinished.empty()) add_edge(unfinished);
    }
  }
  return table;
}

}  // namespace spillway
