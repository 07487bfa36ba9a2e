#include "engine/text/grammar/regex/char_class.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

namespace spillway {
namespace {

struct UnicodeClasses {
  CharClass digits;
  CharClass word;
  std::vector<std::pair<int32_t, int32_t>> cases;
};

const UnicodeClasses& Unicode() {
  static const UnicodeClasses classes = [] {
    constexpr int32_t kEndOfLetters = 0x40000;
    UnicodeClasses found;
    const auto extend = [](CharClass& set, int32_t point, int32_t widest_gap) {
      if (set.empty() || point - set.back().last > widest_gap + 1) set.push_back({point, point});
      set.back().last = point;
    };
    for (int32_t point = 0; point < kEndOfLetters; ++point) {
      const char* category = utf8proc_category_string(point);
      // An exact \W would have 700 ranges, each with its JSON escapes. So short gaps between the
      // letters of a script count as letters.
      const int32_t gap = point > 0xFF ? 64 : 0;
      if (category[0] == 'L' || category[0] == 'N' || point == '_') extend(found.word, point, gap);
      if (category[0] == 'N' && category[1] == 'd') extend(found.digits, point, 0);
      for (const int32_t other : {utf8proc_tolower(point), utf8proc_toupper(point)}) {
        if (other != point) found.cases.emplace_back(point, other);
      }
    }
    return found;
  }();
  return classes;
}

}  // namespace

CharClass Normalized(CharClass set) {
  std::ranges::sort(set, {}, &CharRange::first);
  CharClass merged;
  const auto add = [&](int32_t first, int32_t last) {
    if (first > last) return;
    if (merged.empty() || first > merged.back().last + 1) merged.push_back({first, last});
    merged.back().last = std::max(merged.back().last, last);
  };
  for (const auto [first, last] : set) add(first, std::min(last, 0xD7FF));
  for (const auto [first, last] : set) add(std::max(first, 0xE000), last);
  return merged;
}

CharClass Complement(const CharClass& set) {
  CharClass gaps;
  int32_t next = 0;
  for (const auto [first, last] : Normalized(set)) {
    gaps.push_back({next, first - 1});
    next = last + 1;
  }
  gaps.push_back({next, kLastCodePoint});
  return Normalized(std::move(gaps));
}

CharClass Intersection(const CharClass& first, const CharClass& second) {
  CharClass outside = Complement(first);
  for (const CharRange range : Complement(second)) outside.push_back(range);
  return Complement(outside);
}

CharClass NamedClass(char letter, RegexDialect dialect) {
  const bool python = dialect == RegexDialect::kPython;
  if (letter == 'd') return python ? Unicode().digits : CharClass{{'0', '9'}};
  if (letter == 'w') {
    return python ? Unicode().word : CharClass{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  }
  if (letter == '.') {
    if (dialect != RegexDialect::kJavaScript) return Complement({{'\n', '\n'}});
    return Complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
  }
  CharClass spaces = {{'\t', '\r'}, {' ', ' '}};
  if (dialect == RegexDialect::kAscii) return spaces;
  spaces.insert(spaces.end(), {{0x2000, 0x200A}, {0x2028, 0x2029}});
  for (const int32_t point : {0xA0, 0x1680, 0x202F, 0x205F, 0x3000, python ? 0x85 : 0xFEFF}) {
    spaces.push_back({point, point});
  }
  if (python) spaces.push_back({0x1C, 0x1F});
  return spaces;
}

CharClass WithOtherCases(CharClass set, RegexDialect dialect) {
  // Two rounds are needed, since a letter can have three forms: k, K and the Kelvin sign.
  for (int round = 0; round < 2; ++round) {
    const CharClass known = Normalized(set);
    const auto has = [&](int32_t point) {
      const auto range = std::ranges::lower_bound(known, point, {}, &CharRange::last);
      return range != known.end() && range->first <= point;
    };
    for (const auto& [one, other] : Unicode().cases) {
      if (dialect == RegexDialect::kAscii && one > 0x7F) break;
      if (has(one) != has(other)) set.insert(set.end(), {{one, one}, {other, other}});
    }
  }
  return set;
}

}  // namespace spillway
