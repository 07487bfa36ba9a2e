#pragma once

// The character classes of regular expressions, as ranges of code points.

#include <cstdint>
#include <vector>

namespace spillway {

inline constexpr int32_t kLastCodePoint = 0x10FFFF;

struct CharRange {
  int32_t first = 0;
  int32_t last = 0;
};

using CharClass = std::vector<CharRange>;

// Sorts and merges the ranges, and removes the surrogates, which are not characters.
CharClass Normalized(CharClass set);
CharClass Complement(const CharClass& set);
CharClass Intersection(const CharClass& first, const CharClass& second);

// JSON Schema validators disagree on what the named classes match beyond ASCII.
enum class RegexDialect : uint8_t {
  kAscii,       // nothing
  kJavaScript,  // \s has Unicode's spaces, and '.' excludes all four line terminators
  kPython,      // \d, \w and \s follow Unicode
};

// `letter` is 'd', 'w', 's' or '.'.
CharClass NamedClass(char letter, RegexDialect dialect);
// Adds the other cases of each letter, for case-insensitive matching.
CharClass WithOtherCases(CharClass set, RegexDialect dialect);

}  // namespace spillway
