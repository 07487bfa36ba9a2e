#include "engine/grammar/pattern.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <vector>

#include "engine/grammar/grammar_limits.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

// Beyond it xgrammar keeps a counter, and it loses count where two of those nest.
constexpr int kLargestUnrolledCount = 128;

absl::Status UnsupportedInPattern(std::string_view what) {
  return InvalidArgument("has a pattern with {}, which cannot be enforced; write it without", what);
}

class PatternRewriter {
 public:
  explicit PatternRewriter(std::string_view pattern) : rest_(pattern) {}

  absl::StatusOr<std::string> Run(PatternUse use) {
    const bool both_flags = Skip("(?is)") || Skip("(?si)");
    const bool ignores_case = both_flags || Skip("(?i)");
    if (both_flags || Skip("(?s)")) dot_ = R"([\s\S])";
    while (!rest_.empty()) SPILLWAY_RETURN_IF_ERROR(Step());
    if (groups_.size() > 1) return InvalidArgument("has a pattern with an unclosed '('");
    if (use == PatternUse::kInSchema && !has_branches_ && has_start_ != has_end_) {
      text_.insert(has_start_ ? text_.size() : 0, dot_ + "*");
    }
    return ignores_case ? "(?i)" + text_ : text_;
  }

 private:
  // Anchors can be dropped only where nothing could come before or after them.
  struct Group {
    bool opened_late = false;
    bool started = false;
    bool ended = false;
    bool any_branch_ended = false;
    bool has_large_count = false;
  };

  bool Skip(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  absl::Status Step() {
    Group& group = groups_.back();
    if (const std::optional<std::string> repeat = TakeRepeat()) return AddRepeat(*repeat);
    repeatable_ = atom_has_large_count_ = false;
    if (Skip("^") || Skip("\\A")) {
      has_start_ = true;
      return group.started ? UnsupportedInPattern("'^' in the middle") : absl::OkStatus();
    }
    if (Skip("$") || Skip("\\Z") || Skip("\\z")) {
      has_end_ = group.ended = group.any_branch_ended = true;
      return absl::OkStatus();
    }
    if (Skip("|")) {
      has_branches_ = has_branches_ || groups_.size() == 1;
      group.started = group.opened_late;
      group.ended = false;
      text_ += '|';
      return absl::OkStatus();
    }
    if (Skip(")")) return CloseGroup();
    if (group.ended) return UnsupportedInPattern("'$' in the middle");
    if (Skip("(")) return OpenGroup();
    group.started = repeatable_ = true;
    if (Skip("[")) return CopyClass();
    if (Skip(".")) {
      text_ += dot_;
      return absl::OkStatus();
    }
    if (rest_.find_first_of("]{}") == 0) text_ += '\\';
    return CopyCharacter(/*in_class=*/false);
  }

  // A brace that starts no count is an ordinary character.
  std::optional<std::string> TakeRepeat() {
    size_t size = 1;
    if (rest_.front() == '{') {
      size = rest_.find_first_not_of("0123456789,", 1);
      if (size == 1 || size == std::string_view::npos || rest_[size++] != '}') return std::nullopt;
    } else if (std::string_view("*+?").find(rest_.front()) == std::string_view::npos) {
      return std::nullopt;
    }
    std::string repeat(rest_.substr(0, size));
    rest_.remove_prefix(size);
    Skip("?");  // laziness changes nothing about what matches
    if (repeat.starts_with("{,")) repeat.insert(1, "0");
    return repeat;
  }

  absl::Status AddRepeat(std::string_view repeat) {
    if (!repeatable_) return InvalidArgument("has a pattern in which a repetition repeats nothing");
    repeatable_ = false;
    text_ += repeat;
    int least = 0;
    for (size_t at = 1; at + 1 < repeat.size(); ++at) {
      int count = 0;
      const auto [end, error] = std::from_chars(&repeat[at], &repeat.back(), count);
      if (error != std::errc() || count < least || count > kMaxPatternRepeats) {
        return InvalidArgument("has a pattern with a bad count; use rising counts of at most {}",
                               kMaxPatternRepeats);
      }
      least = count;
      at = end - repeat.data();
    }
    if (least <= kLargestUnrolledCount) return absl::OkStatus();
    if (atom_has_large_count_) return UnsupportedInPattern("one count above 128 inside another");
    groups_.back().has_large_count = true;
    return absl::OkStatus();
  }

  absl::Status OpenGroup() {
    if (Skip("?=") || Skip("?!") || Skip("?<=") || Skip("?<!")) {
      return UnsupportedInPattern("a lookahead or lookbehind");
    }
    if (Skip("?<") || Skip("?P<")) {
      rest_.remove_prefix(std::min(rest_.find('>'), rest_.size()));
      Skip(">");
    } else if (!Skip("?:") && rest_.starts_with('?')) {
      return UnsupportedInPattern("a flag or a special group");
    }
    if (groups_.size() > kMaxPatternDepth) {
      return InvalidArgument("has a pattern whose groups nest deeper than {}", kMaxPatternDepth);
    }
    const bool late = groups_.back().started;
    groups_.push_back({.opened_late = late, .started = late});
    text_ += '(';
    return absl::OkStatus();
  }

  absl::Status CloseGroup() {
    if (groups_.size() == 1) return InvalidArgument("has a pattern with an unmatched ')'");
    const bool ended = groups_.back().any_branch_ended;
    atom_has_large_count_ = groups_.back().has_large_count;
    groups_.pop_back();
    Group& outer = groups_.back();
    outer.started = repeatable_ = true;
    if (atom_has_large_count_) outer.has_large_count = true;
    if (ended) outer.ended = outer.any_branch_ended = true;
    text_ += ')';
    return absl::OkStatus();
  }

  absl::Status CopyClass() {
    text_ += Skip("^") ? "[^" : "[";
    if (Skip("]")) text_ += "\\]";
    while (!Skip("]")) {
      if (rest_.empty()) return InvalidArgument("has a pattern with an unclosed '['");
      SPILLWAY_RETURN_IF_ERROR(CopyCharacter(/*in_class=*/true));
    }
    text_ += ']';
    return absl::OkStatus();
  }

  absl::Status CopyCharacter(bool in_class) {
    const bool escaped = Skip("\\");
    if (rest_.empty()) return InvalidArgument("has a pattern that ends in a backslash");
    size_t size = 0;
    const char32_t character = NextCodePoint(rest_, size);
    const char letter = rest_.front();
    if (escaped && rest_.starts_with("u{")) size = std::min(rest_.find('}'), rest_.size() - 1) + 1;
    if (character < ' ' || character > '~') {
      text_ += fmt::format("\\u{{{:x}}}", static_cast<uint32_t>(character));
    } else {
      const std::string_view known = in_class ? "dDwWsSntrfva0xucb" : "dDwWsSntrfva0xuc";
      if (escaped && std::isalnum(letter) != 0 && known.find(letter) == std::string_view::npos) {
        return UnsupportedInPattern(fmt::format("\\{}", letter));
      }
      if (escaped) text_ += '\\';
      text_ += rest_.substr(0, size);
    }
    rest_.remove_prefix(size);
    return absl::OkStatus();
  }

  std::string_view rest_;
  std::string text_;
  std::string dot_ = R"([^\n])";
  std::vector<Group> groups_ = {Group{}};
  bool repeatable_ = false;
  bool atom_has_large_count_ = false;
  bool has_start_ = false;
  bool has_end_ = false;
  bool has_branches_ = false;
};

}  // namespace

absl::StatusOr<std::string> PreparePattern(std::string_view pattern, PatternUse use) {
  if (pattern.size() > kMaxPatternBytes) {
    return InvalidArgument("has a pattern of {} bytes; send at most {}", pattern.size(),
                           kMaxPatternBytes);
  }
  if (!IsValidUtf8(pattern)) return InvalidArgument("has a pattern that is not UTF-8");
  return PatternRewriter(pattern).Run(use);
}

std::optional<std::string> WithLength(std::string_view prepared, int64_t least,
                                      std::optional<int64_t> most) {
  if (!prepared.ends_with('+') && !prepared.ends_with('*')) return std::nullopt;
  const std::string_view atom = prepared.substr(0, prepared.size() - 1);
  const bool one_class = atom.starts_with('[') && atom.find(']') == atom.size() - 1;
  if (!one_class && !(atom.size() == 2 && atom.starts_with('\\'))) return std::nullopt;
  if (prepared.ends_with('+')) least = std::max<int64_t>(least, 1);
  if (least > std::min<int64_t>(most.value_or(least), kMaxPatternRepeats)) return std::nullopt;
  if (!most) return fmt::format("{}{{{},}}", atom, least);
  return fmt::format("{}{{{},{}}}", atom, least, std::min<int64_t>(*most, kMaxPatternRepeats));
}

}  // namespace spillway
