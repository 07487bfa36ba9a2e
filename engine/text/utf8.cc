#include "engine/text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace spillway {
namespace {

struct Utf8Prefix {
  size_t present;  // the bytes that are valid so far; at least one
  size_t needed;   // the length of the whole character; 0 if the first byte starts none
};

Utf8Prefix ScanCharacter(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {1, 0};
  size_t needed = 2;
  if (lead >= 0xE0) ++needed;
  if (lead >= 0xF0) ++needed;
  size_t present = 1;
  while (present < std::min(needed, bytes.size()) &&
         Utf8ContinuationsAfter(bytes[present - 1]).contains(bytes[present])) {
    ++present;
  }
  return {present, needed};
}

size_t ValidPrefixLength(std::string_view bytes) {
  size_t position = 0;
  while (position < bytes.size()) {
    const Utf8Prefix character = ScanCharacter(bytes.substr(position));
    if (character.present != character.needed) break;
    position += character.present;
  }
  return position;
}

}  // namespace

Utf8ByteRange Utf8ContinuationsAfter(uint8_t previous) {
  if (previous == 0xE0) return {.first = 0xA0};
  if (previous == 0xED) return {.last = 0x9F};
  if (previous == 0xF0) return {.first = 0x90};
  if (previous == 0xF4) return {.last = 0x8F};
  return {};
}

bool IsValidUtf8(std::string_view bytes) { return ValidPrefixLength(bytes) == bytes.size(); }

void AppendLossyUtf8(std::string_view bytes, std::string& text) {
  while (true) {
    const size_t valid = ValidPrefixLength(bytes);
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return;
    text += kReplacementCharacter;
    bytes.remove_prefix(ScanCharacter(bytes).present);
  }
}

size_t UnfinishedUtf8Suffix(std::string_view bytes) {
  for (size_t length = 1; length <= std::min<size_t>(3, bytes.size()); ++length) {
    const Utf8Prefix character = ScanCharacter(bytes.substr(bytes.size() - length));
    if (character.present == length && character.needed > length) return length;
  }
  return 0;
}

void AppendCodePoint(char32_t code_point, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data());
  for (utf8proc_ssize_t i = 0; i < length; ++i) text += static_cast<char>(bytes[i]);
}

std::string AsciiExcerpt(std::string_view bytes) {
  constexpr size_t kLongest = 120;
  std::string excerpt(bytes.substr(0, kLongest));
  std::ranges::replace_if(
      excerpt, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return bytes.size() > kLongest ? excerpt + "..." : excerpt;
}

char32_t NextCodePoint(std::string_view text, size_t& position) {
  const auto lead = static_cast<unsigned char>(text[position++]);
  if (lead < 0x80) return lead;
  char32_t code_point = lead & (lead < 0xE0 ? 0x1F : 0x0F);
  while (position < text.size() && IsUtf8Continuation(text[position])) {
    code_point = (code_point << 6) | (static_cast<unsigned char>(text[position++]) & 0x3F);
  }
  return code_point;
}

char32_t PreviousCodePoint(std::string_view text, size_t& position) {
  --position;
  while (position > 0 && IsUtf8Continuation(text[position])) --position;
  size_t start = position;
  return NextCodePoint(text, start);
}

bool IsWhiteSpace(char32_t code_point) {
  if (code_point < 0x80) return code_point == ' ' || (code_point >= '\t' && code_point <= '\r');
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code_point));
  return code_point == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

}  // namespace spillway
