#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace spillway {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

bool IsValidUtf8(std::string_view bytes);

// Appends the bytes, with U+FFFD for each longest run that starts a character but is none.
void AppendLossyUtf8(std::string_view bytes, std::string& text);

// How many of the last bytes start a character that more bytes could finish: 0 to 3.
size_t UnfinishedUtf8Suffix(std::string_view bytes);

void AppendCodePoint(char32_t code_point, std::string& text);

inline bool IsUtf8Continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0) == 0x80;
}

// The rest take valid UTF-8, and positions between characters.

// Returns the character at `position` and moves past it.
char32_t NextCodePoint(std::string_view text, size_t& position);
// Returns the character before `position` and moves to its start.
char32_t PreviousCodePoint(std::string_view text, size_t& position);

// Unicode's White_Space property.
bool IsWhiteSpace(char32_t code_point);

template <typename Predicate>
std::string_view TrimLeft(std::string_view text, Predicate trims) {
  size_t start = 0;
  for (size_t next = 0; next < text.size() && trims(NextCodePoint(text, next));) start = next;
  return text.substr(start);
}

template <typename Predicate>
std::string_view TrimRight(std::string_view text, Predicate trims) {
  size_t end = text.size();
  for (size_t next = end; next > 0 && trims(PreviousCodePoint(text, next));) end = next;
  return text.substr(0, end);
}

}  // namespace spillway
