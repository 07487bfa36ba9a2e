#include "engine/text/grammar/regex/search.h"

#include <algorithm>
#include <vector>

namespace spillway {
namespace {

// What is known of the text before a part of a pattern.
enum class Before : uint8_t { kNothing, kSomething, kUnknown, kRepetition };

bool TakesNoText(const PatternTree& pattern) {
  using Kind = PatternTree::Kind;
  if (pattern.kind == Kind::kLookahead || pattern.kind == Kind::kNegativeLookahead) return true;
  return pattern.kind != Kind::kChars && std::ranges::all_of(pattern.parts, TakesNoText);
}

// An anchor or a lookahead is a condition on all the rest of the text. So each part of a pattern is
// translated together with what follows it.
class PatternTranslator {
 public:
  // `ending` is the text that may follow '$'.
  PatternTranslator(RegexPool& pool, Regex ending) : pool_(pool), ending_(ending) {}

  absl::StatusOr<Regex> Translate(const PatternTree& pattern, Before before, Regex rest) {
    using Kind = PatternTree::Kind;
    const std::vector<PatternTree>& parts = pattern.parts;
    if (pattern.kind == Kind::kChars) return pool_.Concat(pool_.Chars(pattern.chars), rest);
    if (pattern.kind == Kind::kSequence) return Sequence(parts, before, rest);
    if (pattern.kind == Kind::kRepeat) return Repeat(pattern, before, rest);
    if (pattern.kind == Kind::kAlternatives) {
      std::vector<Regex> branches;
      for (const PatternTree& part : parts) {
        SPILLWAY_ASSIGN_OR_RETURN(branches.emplace_back(), Translate(part, before, rest));
      }
      return pool_.Or(branches);
    }
    if (before == Before::kRepetition) {
      return UnsupportedInPattern("an anchor or a lookahead in a repetition");
    }
    if (pattern.kind == Kind::kEnd) return pool_.And({ending_, rest});
    if (pattern.kind == Kind::kStart) {
      if (before == Before::kUnknown) return UnsupportedInPattern("'^' in the middle");
      return before == Before::kNothing ? rest : kNoText;
    }
    SPILLWAY_ASSIGN_OR_RETURN(const Regex ahead, Translate(parts[0], before, kAnyText));
    return pool_.And({pattern.kind == Kind::kLookahead ? ahead : pool_.Not(ahead), rest});
  }

 private:
  absl::StatusOr<Regex> Sequence(const std::vector<PatternTree>& parts, Before before, Regex rest) {
    const size_t first_text = std::ranges::find_if_not(parts, TakesNoText) - parts.begin();
    const Before later = before == Before::kNothing ? Before::kUnknown : before;
    for (size_t i = parts.size(); i-- > 0;) {
      SPILLWAY_ASSIGN_OR_RETURN(rest, Translate(parts[i], i > first_text ? later : before, rest));
    }
    return rest;
  }

  absl::StatusOr<Regex> Repeat(const PatternTree& repeat, Before before, Regex rest) {
    if (repeat.most == 1 && repeat.parts[0].kind != PatternTree::Kind::kChars) {
      SPILLWAY_ASSIGN_OR_RETURN(const Regex once, Translate(repeat.parts[0], before, rest));
      return repeat.least == 1 ? once : pool_.Or({once, rest});
    }
    SPILLWAY_ASSIGN_OR_RETURN(const Regex part,
                              Translate(repeat.parts[0], Before::kRepetition, kEmptyText));
    return pool_.Concat(pool_.Repeat(part, repeat.least, repeat.most), rest);
  }

  RegexPool& pool_;
  const Regex ending_;
};

absl::StatusOr<Regex> SearchIn(RegexPool& pool, std::string_view text, Dialect dialect,
                               Regex ending) {
  SPILLWAY_ASSIGN_OR_RETURN(const PatternTree pattern, ParsePattern(text, dialect));
  PatternTranslator translator(pool, ending);
  SPILLWAY_ASSIGN_OR_RETURN(const Regex at_start,
                            translator.Translate(pattern, Before::kNothing, kAnyText));
  SPILLWAY_ASSIGN_OR_RETURN(const Regex later,
                            translator.Translate(pattern, Before::kSomething, kAnyText));
  return pool.Or({at_start, pool.Concat({kAnyChar, kAnyText, later})});
}

}  // namespace

absl::StatusOr<Regex> SearchRegex(RegexPool& pool, std::string_view pattern, Reading reading) {
  const bool strict = reading == Reading::kStrict;
  // Python's '$' also matches before a last line break.
  const Regex ending = strict ? kEmptyText : pool.Maybe(pool.Literal("\n"));
  SPILLWAY_ASSIGN_OR_RETURN(const Regex python, SearchIn(pool, pattern, Dialect::kPython, ending));
  SPILLWAY_ASSIGN_OR_RETURN(const Regex javascript,
                            SearchIn(pool, pattern, Dialect::kJavaScript, kEmptyText));
  return strict ? pool.And({python, javascript}) : pool.Or({python, javascript});
}

Regex BuiltInRegex(RegexPool& pool, std::string_view pattern) {
  return PatternTranslator(pool, kEmptyText)
      .Translate(ParsePattern(pattern, Dialect::kAscii).value(), Before::kNothing, kEmptyText)
      .value();
}

}  // namespace spillway
