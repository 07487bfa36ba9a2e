#pragma once

// Python's string operations, on valid UTF-8 and in linear time. Each character keeps its origin.

#include <cstdint>
#include <string_view>

#include "engine/text/jinja/values/value.h"

namespace spillway::jinja {

bool IsPythonSpace(char32_t code_point);
int64_t CountCharacters(std::string_view text);

// Returns a byte offset, or npos.
size_t FindText(std::string_view text, std::string_view part, size_t from = 0);

enum class Side : uint8_t { kLeft, kRight, kBoth };

// Strips white space if `characters` is absent.
std::string_view Strip(std::string_view text, const Value& characters, Side side);

// Splits at white space if `separator` is absent. A negative count sets no limit.
List Split(const TracedText& text, const Value& separator, int64_t count);
List SplitFromRight(const TracedText& text, const Value& separator, int64_t count);
List SplitLines(const TracedText& text, bool keep_ends);
TracedText Replace(const TracedText& text, std::string_view from, const TracedText& to,
                   int64_t count);
TracedText Reverse(const TracedText& text);

enum class Casing : uint8_t {
  kLower,
  kUpper,
  kCapitalized,
  kTitleAfterNonLetters,  // Python's str.title
  kTitleAfterSpaces,      // Jinja's title filter
};

TracedText ChangeCase(const TracedText& text, Casing casing);

}  // namespace spillway::jinja
