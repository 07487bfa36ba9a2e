#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace spillway {

inline constexpr std::string_view kJsonSpace = " \t\r\n";

// The values are ordered, so that std::max gives the best of several matches.
enum class TextMatch : uint8_t { kNone, kPartial, kFull };

// Tests whether streamed text starts with `literal`. A partial match needs more text to decide.
inline TextMatch MatchStart(std::string_view literal, std::string_view text) {
  if (text.starts_with(literal)) return TextMatch::kFull;
  return literal.starts_with(text) ? TextMatch::kPartial : TextMatch::kNone;
}

// Reads text that arrives in pieces. Text that has been read stays buffered until it is released,
// so a parser can still decide that it meant something else. Views are valid until the next Append.
class TextCursor {
 public:
  void Append(std::string_view text) {
    text_.erase(0, held_);
    position_ -= held_;
    held_ = 0;
    text_ += text;
  }

  [[nodiscard]] std::string_view rest() const { return std::string_view(text_).substr(position_); }
  [[nodiscard]] bool empty() const { return position_ == text_.size(); }
  [[nodiscard]] char next() const { return text_[position_]; }

  std::string_view Take(size_t count = std::string_view::npos) {
    const std::string_view taken = rest().substr(0, count);
    position_ += taken.size();
    return taken;
  }
  std::string_view TakeWhile(std::string_view bytes) {
    return Take(rest().find_first_not_of(bytes));
  }
  std::string_view TakeUntil(std::string_view bytes) { return Take(rest().find_first_of(bytes)); }

  // Moves past `literal` if it comes next.
  TextMatch Skip(std::string_view literal) {
    const TextMatch match = MatchStart(literal, rest());
    if (match == TextMatch::kFull) position_ += literal.size();
    return match;
  }

  // Returns what was read since the last release.
  std::string_view Release() {
    const std::string_view held = std::string_view(text_).substr(held_, position_ - held_);
    held_ = position_;
    return held;
  }

 private:
  std::string text_;
  size_t held_ = 0;
  size_t position_ = 0;
};

}  // namespace spillway
