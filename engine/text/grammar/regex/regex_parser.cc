#include "engine/text/grammar/regex/regex_parser.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>
#include <utility>

#include "engine/text/grammar/grammar_limits.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

class RegexParser {
 public:
  RegexParser(std::string_view text, RegexDialect dialect) : rest_(text), dialect_(dialect) {}

  absl::StatusOr<RegexNode> Run() {
    const bool both_flags = Skip("(?is)") || Skip("(?si)");
    ignores_case_ = both_flags || Skip("(?i)");
    dot_is_all_ = both_flags || Skip("(?s)");
    SPILLWAY_ASSIGN_OR_RETURN(RegexNode pattern, Alternatives(0));
    if (!rest_.empty()) return InvalidArgument("has a pattern with an unmatched ')'");
    return pattern;
  }

 private:
  using Kind = RegexNode::Kind;

  static RegexNode Wrap(Kind kind, RegexNode part) {
    RegexNode whole{.kind = kind};
    whole.parts.push_back(std::move(part));
    return whole;
  }

  bool Skip(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  absl::StatusOr<RegexNode> Alternatives(size_t depth) {
    RegexNode alternatives{.kind = Kind::kAlternatives};
    do {
      RegexNode& sequence = alternatives.parts.emplace_back();
      while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')') {
        SPILLWAY_ASSIGN_OR_RETURN(sequence.parts.emplace_back(), RepeatedAtom(depth));
      }
    } while (Skip("|"));
    return alternatives;
  }

  absl::StatusOr<RegexNode> RepeatedAtom(size_t depth) {
    if (TakeQuantifier())
      return InvalidArgument("has a pattern in which a repetition repeats nothing");
    if (Skip("^") || Skip("\\A")) return RegexNode{.kind = Kind::kStart};
    if (Skip("$") || Skip("\\Z") || Skip("\\z")) return RegexNode{.kind = Kind::kEnd};
    SPILLWAY_ASSIGN_OR_RETURN(RegexNode atom, Skip("(") ? Group(depth) : Chars());
    const std::optional<std::string_view> counts = TakeQuantifier();
    if (!counts) return atom;
    RegexNode repeat = Wrap(Kind::kRepeat, std::move(atom));
    const size_t comma = counts->find(',');
    repeat.min = CountIn(counts->substr(0, comma), 0);
    repeat.max = comma == std::string_view::npos ? repeat.min
                                                 : CountIn(counts->substr(comma + 1), kUnbounded);
    if (repeat.min < 0 || repeat.max < repeat.min) {
      return InvalidArgument("has a pattern with a bad count; use rising counts of at most {}",
                             kMaxPatternRepeats);
    }
    return repeat;
  }

  // Returns a quantifier as it would be written between braces, so `+` gives "1,". A brace that
  // starts no quantifier is an ordinary character.
  std::optional<std::string_view> TakeQuantifier() {
    std::optional<std::string_view> counts;
    if (Skip("*")) {
      counts = "0,";
    } else if (Skip("+")) {
      counts = "1,";
    } else if (Skip("?")) {
      counts = "0,1";
    } else if (rest_.starts_with('{')) {
      const size_t end = rest_.find_first_not_of("0123456789,", 1);
      if (end == 1 || end == std::string_view::npos || rest_[end] != '}') return std::nullopt;
      counts = rest_.substr(1, end - 1);
      rest_.remove_prefix(end + 1);
    }
    if (counts) Skip("?");  // laziness changes nothing about what matches
    return counts;
  }

  // Returns a negative number if the count is malformed or too large.
  static int32_t CountIn(std::string_view digits, int32_t if_absent) {
    if (digits.empty()) return if_absent;
    int32_t count = -1;
    const auto read = std::from_chars(digits.data(), digits.data() + digits.size(), count);
    const bool whole = read.ptr == digits.data() + digits.size();
    return whole && count <= kMaxPatternRepeats ? count : -1;
  }

  absl::StatusOr<RegexNode> Group(size_t depth) {
    if (depth == kMaxPatternDepth) {
      return InvalidArgument("has a pattern whose groups nest deeper than {}", kMaxPatternDepth);
    }
    if (Skip("?<=") || Skip("?<!")) return UnsupportedInPattern("a lookbehind");
    Kind kind = Kind::kSequence;
    if (Skip("?=")) {
      kind = Kind::kLookahead;
    } else if (Skip("?!")) {
      kind = Kind::kNegativeLookahead;
    } else if (Skip("?<") || Skip("?P<")) {
      rest_.remove_prefix(std::min(rest_.find('>'), rest_.size()));
      Skip(">");
    } else if (!Skip("?:") && rest_.starts_with('?')) {
      return UnsupportedInPattern("a flag or a special group");
    }
    SPILLWAY_ASSIGN_OR_RETURN(RegexNode inner, Alternatives(depth + 1));
    if (!Skip(")")) return InvalidArgument("has a pattern with an unclosed '('");
    return Wrap(kind, std::move(inner));
  }

  absl::StatusOr<RegexNode> Chars() {
    if (Skip(".")) {
      return RegexNode{.kind = Kind::kChars,
                       .chars = dot_is_all_ ? Complement({}) : NamedClass('.', dialect_)};
    }
    const bool negated = Skip("[^");
    SPILLWAY_ASSIGN_OR_RETURN(CharClass set, negated || Skip("[") ? Class() : Character(false));
    if (ignores_case_) set = WithOtherCases(std::move(set), dialect_);
    return RegexNode{.kind = Kind::kChars, .chars = negated ? Complement(set) : Normalized(set)};
  }

  absl::StatusOr<CharClass> Class() {
    const auto is_one = [](const CharClass& set) {
      return set.size() == 1 && set[0].first == set[0].last;
    };
    CharClass set;
    do {
      if (rest_.empty()) return InvalidArgument("has a pattern with an unclosed '['");
      SPILLWAY_ASSIGN_OR_RETURN(CharClass item, Character(true));
      if (is_one(item) && rest_.size() > 1 && !rest_.starts_with("-]") && Skip("-")) {
        SPILLWAY_ASSIGN_OR_RETURN(const CharClass end, Character(true));
        if (!is_one(end) || end[0].last < item[0].first) return UnsupportedInPattern("a bad range");
        item[0].last = end[0].last;
      }
      set.insert(set.end(), item.begin(), item.end());
    } while (!Skip("]"));
    return set;
  }

  // Parses one character, or a named class such as \d.
  absl::StatusOr<CharClass> Character(bool in_class) {
    const auto only = [](int32_t point) { return CharClass{{point, point}}; };
    const bool escaped = Skip("\\");
    if (rest_.empty()) return InvalidArgument("has a pattern that ends in a backslash");
    size_t size = 0;
    const auto point = static_cast<int32_t>(NextCodePoint(rest_, size));
    rest_.remove_prefix(size);
    if (!escaped || point > 0x7F || std::isalnum(point) == 0) return only(point);

    const auto letter = static_cast<char>(point);
    const auto lower = static_cast<char>(std::tolower(point));
    if (lower == 'd' || lower == 'w' || lower == 's') {
      const CharClass named = NamedClass(lower, dialect_);
      return letter == lower ? named : Complement(named);
    }
    const std::string_view letters = in_class ? "0atnvfrb" : "0atnvfr";
    if (const size_t at = letters.find(letter); at != std::string_view::npos) {
      if (letter == '0' && rest_.find_first_of("01234567") == 0) {
        return UnsupportedInPattern("an octal escape");
      }
      return only("\0\a\t\n\v\f\r\b"[at]);
    }
    std::optional<int32_t> code;
    if (letter == 'x') code = TakeHex(2);
    if (letter == 'u') code = TakeUnicodeEscape();
    if (letter == 'c' && !rest_.empty() && std::isalpha(static_cast<uint8_t>(rest_[0])) != 0) {
      code = rest_[0] % 32;
      rest_.remove_prefix(1);
    }
    if (!code) return UnsupportedInPattern(fmt::format("\\{}", letter));
    return only(*code);
  }

  std::optional<int32_t> TakeUnicodeEscape() {
    if (Skip("{")) {
      const std::optional<int32_t> point = TakeHex(rest_.find('}'));
      Skip("}");
      return point;
    }
    const std::optional<int32_t> high = TakeHex(4);
    const std::string_view after = rest_;
    if (high && IsHighSurrogate(*high) && Skip("\\u")) {
      const int32_t low = TakeHex(4).value_or(0);
      if (IsLowSurrogate(low)) return JoinSurrogates(*high, low);
    }
    rest_ = after;
    return high;
  }

  std::optional<int32_t> TakeHex(size_t digits) {
    if (digits == 0 || digits > rest_.size()) return std::nullopt;
    uint32_t value = kLastCodePoint + 1;
    const char* begin = &rest_.front();
    const char* end = begin + digits;
    if (std::from_chars(begin, end, value, 16).ptr != end || value > kLastCodePoint) {
      return std::nullopt;
    }
    rest_.remove_prefix(digits);
    return value;
  }

  std::string_view rest_;
  const RegexDialect dialect_;
  bool ignores_case_ = false;
  bool dot_is_all_ = false;
};

}  // namespace

absl::StatusOr<RegexNode> ParseRegex(std::string_view text, RegexDialect dialect) {
  if (text.size() > kMaxPatternBytes) {
    return InvalidArgument("has a pattern of {} bytes; send at most {}", text.size(),
                           kMaxPatternBytes);
  }
  if (!IsValidUtf8(text)) return InvalidArgument("has a pattern that is not UTF-8");
  return RegexParser(text, dialect).Run();
}

absl::Status UnsupportedInPattern(std::string_view what) {
  return InvalidArgument("has a pattern with {}, which cannot be enforced; write it without", what);
}

}  // namespace spillway
