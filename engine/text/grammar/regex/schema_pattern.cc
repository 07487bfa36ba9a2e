#include "engine/text/grammar/regex/schema_pattern.h"

#include <algorithm>
#include <vector>

namespace spillway {
namespace {

// What is known about the text before a node of the pattern, which decides whether '^' matches.
enum class Before : uint8_t { kNothing, kSomething, kUnknown, kRepetition };

bool IsZeroWidth(const RegexNode& pattern) {
  using Kind = RegexNode::Kind;
  if (pattern.kind == Kind::kLookahead || pattern.kind == Kind::kNegativeLookahead) return true;
  return pattern.kind != Kind::kChars && std::ranges::all_of(pattern.parts, IsZeroWidth);
}

// An anchor or a lookahead is a condition on all the rest of the text. So each part of a pattern is
// translated together with what follows it.
class PatternTranslator {
 public:
  // `ending` is the text that may follow '$'.
  PatternTranslator(RegexPool& pool, Regex ending) : pool_(pool), ending_(ending) {}

  absl::StatusOr<Regex> Translate(const RegexNode& pattern, Before before, Regex rest) {
    using Kind = RegexNode::Kind;
    const std::vector<RegexNode>& parts = pattern.parts;
    if (pattern.kind == Kind::kChars) return pool_.Concat(pool_.Chars(pattern.chars), rest);
    if (pattern.kind == Kind::kSequence) return Sequence(parts, before, rest);
    if (pattern.kind == Kind::kRepeat) return Repeat(pattern, before, rest);
    if (pattern.kind == Kind::kAlternatives) {
      std::vector<Regex> branches;
      for (const RegexNode& part : parts) {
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
      return before == Before::kNothing ? rest : kEmptySet;
    }
    SPILLWAY_ASSIGN_OR_RETURN(const Regex ahead, Translate(parts[0], before, kAnyString));
    return pool_.And({pattern.kind == Kind::kLookahead ? ahead : pool_.Not(ahead), rest});
  }

 private:
  absl::StatusOr<Regex> Sequence(const std::vector<RegexNode>& parts, Before before, Regex rest) {
    const size_t first_text = std::ranges::find_if_not(parts, IsZeroWidth) - parts.begin();
    const Before later = before == Before::kNothing ? Before::kUnknown : before;
    for (size_t i = parts.size(); i-- > 0;) {
      SPILLWAY_ASSIGN_OR_RETURN(rest, Translate(parts[i], i > first_text ? later : before, rest));
    }
    return rest;
  }

  absl::StatusOr<Regex> Repeat(const RegexNode& repeat, Before before, Regex rest) {
    if (repeat.max == 1 && repeat.parts[0].kind != RegexNode::Kind::kChars) {
      SPILLWAY_ASSIGN_OR_RETURN(const Regex once, Translate(repeat.parts[0], before, rest));
      return repeat.min == 1 ? once : pool_.Or({once, rest});
    }
    SPILLWAY_ASSIGN_OR_RETURN(const Regex part,
                              Translate(repeat.parts[0], Before::kRepetition, kEmptyString));
    return pool_.Concat(pool_.Repeat(part, repeat.min, repeat.max), rest);
  }

  RegexPool& pool_;
  const Regex ending_;
};

absl::StatusOr<Regex> SearchIn(RegexPool& pool, std::string_view text, RegexDialect dialect,
                               Regex ending) {
  SPILLWAY_ASSIGN_OR_RETURN(const RegexNode pattern, ParseRegex(text, dialect));
  PatternTranslator translator(pool, ending);
  SPILLWAY_ASSIGN_OR_RETURN(const Regex at_start,
                            translator.Translate(pattern, Before::kNothing, kAnyString));
  SPILLWAY_ASSIGN_OR_RETURN(const Regex later,
                            translator.Translate(pattern, Before::kSomething, kAnyString));
  return pool.Or({at_start, pool.Concat({kAnyChar, kAnyString, later})});
}

}  // namespace

absl::StatusOr<Regex> SchemaPatternRegex(RegexPool& pool, std::string_view pattern,
                                         Validation validation) {
  const bool strict = validation == Validation::kStrict;
  // Python's '$' also matches before a last line break.
  const Regex ending = strict ? kEmptyString : pool.Maybe(pool.Literal("\n"));
  SPILLWAY_ASSIGN_OR_RETURN(const Regex python,
                            SearchIn(pool, pattern, RegexDialect::kPython, ending));
  SPILLWAY_ASSIGN_OR_RETURN(const Regex javascript,
                            SearchIn(pool, pattern, RegexDialect::kJavaScript, kEmptyString));
  return strict ? pool.And({python, javascript}) : pool.Or({python, javascript});
}

Regex BuiltInRegex(RegexPool& pool, std::string_view pattern) {
  return PatternTranslator(pool, kEmptyString)
      .Translate(ParseRegex(pattern, RegexDialect::kAscii).value(), Before::kNothing, kEmptyString)
      .value();
}

}  // namespace spillway
