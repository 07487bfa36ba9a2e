#pragma once

#include <cstdint>
#include <vector>

namespace spillway {

inline constexpr int32_t kLastCodePoint = 0x10FFFF;

struct CharRange {
  int32_t first = 0;
  int32_t last = 0;
};

using CharSet = std::vector<CharRange>;

// Sorted and apart, and without the surrogates, which are no characters.
CharSet Normalized(CharSet set);
CharSet Complement(const CharSet& set);
CharSet Intersection(const CharSet& first, const CharSet& second);

// Validators disagree on what a pattern's classes hold beyond ASCII.
enum class Dialect : uint8_t {
  kAscii,       // nothing
  kJavaScript,  // \s has Unicode's spaces, and '.' lacks all four line ends
  kPython,      // \d, \w and \s follow Unicode
};

// `letter` is 'd', 'w', 's' or '.'.
CharSet NamedClass(char letter, Dialect dialect);
CharSet WithOtherCases(CharSet set, Dialect dialect);

}  // namespace spillway
