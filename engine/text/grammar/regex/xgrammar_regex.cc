#include "engine/text/grammar/regex/xgrammar_regex.h"

#include <algorithm>
#include <cctype>
#include <span>

#include "engine/text/grammar/regex/regex_parser.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

// For a larger count xgrammar keeps a counter, and it miscounts where two counters nest.
constexpr int kLargestUnrolledCount = 128;

// An anchor can be dropped only where no text could come before or after it in the pattern.
struct Context {
  bool first = true;
  bool last = true;
  bool counted = false;
};

std::string PrintedChar(int32_t point) {
  if (point < 128 && std::isalnum(point) != 0) return {static_cast<char>(point)};
  return fmt::format("\\u{{{:x}}}", point);
}

std::string PrintedChars(const CharClass& set) {
  if (set.empty()) return R"([^\s\S])";
  if (set.size() == 1 && set[0].first == set[0].last) return PrintedChar(set[0].first);
  std::string text = "[";
  for (const auto [first, last] : set) text += PrintedChar(first) + '-' + PrintedChar(last);
  return text + ']';
}

std::string PrintedQuantifier(int32_t min, int32_t max) {
  if (max == kUnbounded) return min > 1 ? fmt::format("{{{},}}", min) : min == 1 ? "+" : "*";
  return min == 0 && max == 1 ? "?" : fmt::format("{{{},{}}}", min, max);
}

absl::Status PrintPattern(const RegexNode& pattern, Context context, std::string& text) {
  using Kind = RegexNode::Kind;
  const std::vector<RegexNode>& parts = pattern.parts;
  switch (pattern.kind) {
    case Kind::kChars:
      text += PrintedChars(pattern.chars);
      break;
    case Kind::kSequence:
      for (size_t i = 0; i < parts.size(); ++i) {
        Context inner = context;
        inner.last = context.last && (i + 1 == parts.size() || parts[i + 1].kind == Kind::kEnd);
        SPILLWAY_RETURN_IF_ERROR(PrintPattern(parts[i], inner, text));
        context.first = context.first && parts[i].kind == Kind::kStart;
      }
      break;
    case Kind::kAlternatives:
      for (const RegexNode& part : parts) {
        text += &part == parts.data() ? '(' : '|';
        SPILLWAY_RETURN_IF_ERROR(PrintPattern(part, context, text));
      }
      text += ')';
      break;
    case Kind::kRepeat:
      if ((pattern.max == kUnbounded ? pattern.min : pattern.max) > kLargestUnrolledCount) {
        if (context.counted) return UnsupportedInPattern("one count above 128 inside another");
        context.counted = true;
      }
      if (pattern.max > 1) context.first = context.last = false;
      SPILLWAY_RETURN_IF_ERROR(PrintPattern(parts[0], context, text));
      text += PrintedQuantifier(pattern.min, pattern.max);
      break;
    case Kind::kStart:
      return context.first ? absl::OkStatus() : UnsupportedInPattern("'^' in the middle");
    case Kind::kEnd:
      return context.last ? absl::OkStatus() : UnsupportedInPattern("'$' in the middle");
    case Kind::kLookahead:
    case Kind::kNegativeLookahead:
      return UnsupportedInPattern("a lookahead");
  }
  return absl::OkStatus();
}

// The words are sorted and distinct, and share their first `start` bytes.
void AppendEndings(std::span<const std::string> words, size_t start, std::string& pattern) {
  while (start < words.front().size()) {
    size_t end = start;
    const char32_t character = NextCodePoint(words.front(), end);
    if (words.back().compare(start, end - start, words.front(), start, end - start) != 0) break;
    pattern += PrintedChar(static_cast<int32_t>(character));
    start = end;
  }
  if (words.size() == 1) return;
  const bool may_end = words.front().size() == start;
  if (may_end) words = words.subspan(1);
  for (char before = '('; !words.empty(); before = '|') {
    size_t end = start;
    NextCodePoint(words.front(), end);
    const auto rest = std::ranges::partition_point(words, [&](const std::string& word) {
      return word.compare(start, end - start, words.front(), start, end - start) == 0;
    });
    pattern += before;
    AppendEndings({words.begin(), rest}, start, pattern);
    words = {rest, words.end()};
  }
  pattern += may_end ? ")?" : ")";
}

}  // namespace

absl::StatusOr<std::string> ToXgrammarRegex(std::string_view text) {
  SPILLWAY_ASSIGN_OR_RETURN(const RegexNode pattern, ParseRegex(text, RegexDialect::kAscii));
  std::string prepared;
  SPILLWAY_RETURN_IF_ERROR(PrintPattern(pattern, {}, prepared));
  return prepared;
}

std::string XgrammarRegexOfWords(std::vector<std::string> words) {
  std::ranges::sort(words);
  words.erase(std::ranges::unique(words).begin(), words.end());
  std::string pattern;
  AppendEndings(words, 0, pattern);
  return pattern;
}

}  // namespace spillway
