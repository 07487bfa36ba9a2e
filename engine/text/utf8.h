#pragma once

// UTF-8 and the few Unicode properties that all of the text layer needs.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace spillway {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

bool IsValidUtf8(std::string_view bytes);

// Appends the bytes, with U+FFFD in place of each maximal ill-formed subsequence.
void AppendLossyUtf8(std::string_view bytes, std::string& text);

// The length, 0 to 3, of a character at the end that more bytes could complete.
size_t UnfinishedUtf8Suffix(std::string_view bytes);

void AppendCodePoint(char32_t code_point, std::string& text);

inline bool IsUtf8Continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0) == 0x80;
}

// The continuation bytes that may follow `previous`. Four lead bytes narrow the range, to exclude
// overlong forms, surrogates and code points beyond U+10FFFF.
struct Utf8ByteRange {
  [[nodiscard]] bool contains(uint8_t byte) const { return byte >= first && byte <= last; }

  uint8_t first = 0x80;
  uint8_t last = 0xBF;
};
Utf8ByteRange Utf8ContinuationsAfter(uint8_t previous);

// JSON and regular expressions escape a character beyond U+FFFF as a UTF-16 surrogate pair.
constexpr bool IsHighSurrogate(uint32_t unit) { return unit >= 0xD800 && unit < 0xDC00; }
constexpr bool IsLowSurrogate(uint32_t unit) { return unit >= 0xDC00 && unit < 0xE000; }
constexpr char32_t JoinSurrogates(uint32_t high, uint32_t low) {
  return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
}

// Shortens a client's text and reduces it to printable ASCII, for quoting in an error.
std::string AsciiExcerpt(std::string_view bytes);

// The functions below take valid UTF-8, and positions that lie between characters.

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
