#include "engine/text/grammar/regex/answer_pattern.h"

#include <cctype>

#include "engine/text/grammar/regex/pattern.h"

namespace spillway {
namespace {

// Beyond it xgrammar keeps a counter, and it loses count where two of those nest.
constexpr int kLargestUnrolledCount = 128;

// Anchors can be dropped only where nothing could come before or after them.
struct Surroundings {
  bool first = true;
  bool last = true;
  bool counted = false;
};

std::string PrintedChar(int32_t point) {
  if (point < 128 && std::isalnum(point) != 0) return {static_cast<char>(point)};
  return fmt::format("\\u{{{:x}}}", point);
}

std::string PrintedChars(const CharSet& set) {
  if (set.empty()) return R"([^\s\S])";
  if (set.size() == 1 && set[0].first == set[0].last) return PrintedChar(set[0].first);
  std::string text = "[";
  for (const auto [first, last] : set) text += PrintedChar(first) + '-' + PrintedChar(last);
  return text + ']';
}

std::string PrintedCounts(int32_t least, int32_t most) {
  if (most == kUnbounded) return least > 1 ? fmt::format("{{{},}}", least) : least == 1 ? "+" : "*";
  return least == 0 && most == 1 ? "?" : fmt::format("{{{},{}}}", least, most);
}

absl::Status PrintPattern(const PatternTree& pattern, Surroundings around, std::string& text) {
  using Kind = PatternTree::Kind;
  const std::vector<PatternTree>& parts = pattern.parts;
  switch (pattern.kind) {
    case Kind::kChars:
      text += PrintedChars(pattern.chars);
      break;
    case Kind::kSequence:
      for (size_t i = 0; i < parts.size(); ++i) {
        Surroundings inner = around;
        inner.last = around.last && (i + 1 == parts.size() || parts[i + 1].kind == Kind::kEnd);
        SPILLWAY_RETURN_IF_ERROR(PrintPattern(parts[i], inner, text));
        around.first = around.first && parts[i].kind == Kind::kStart;
      }
      break;
    case Kind::kAlternatives:
      for (const PatternTree& part : parts) {
        text += &part == parts.data() ? '(' : '|';
        SPILLWAY_RETURN_IF_ERROR(PrintPattern(part, around, text));
      }
      text += ')';
      break;
    case Kind::kRepeat:
      if ((pattern.most == kUnbounded ? pattern.least : pattern.most) > kLargestUnrolledCount) {
        if (around.counted) return UnsupportedInPattern("one count above 128 inside another");
        around.counted = true;
      }
      if (pattern.most > 1) around.first = around.last = false;
      SPILLWAY_RETURN_IF_ERROR(PrintPattern(parts[0], around, text));
      text += PrintedCounts(pattern.least, pattern.most);
      break;
    case Kind::kStart:
      return around.first ? absl::OkStatus() : UnsupportedInPattern("'^' in the middle");
    case Kind::kEnd:
      return around.last ? absl::OkStatus() : UnsupportedInPattern("'$' in the middle");
    case Kind::kLookahead:
    case Kind::kNegativeLookahead:
      return UnsupportedInPattern("a lookahead");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> PreparePattern(std::string_view text) {
  SPILLWAY_ASSIGN_OR_RETURN(const PatternTree pattern, ParsePattern(text, Dialect::kAscii));
  std::string prepared;
  SPILLWAY_RETURN_IF_ERROR(PrintPattern(pattern, {}, prepared));
  return prepared;
}

}  // namespace spillway
