#include "engine/text/grammar/regex/char_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

namespace spillway {
namespace {

struct UnicodeClasses {
  CharSet digits;
  CharSet word;
  std::vector<std::pair<int32_t, int32_t>> cases;
};

const UnicodeClasses& Unicode() {
  static const UnicodeClasses classes = [] {
    constexpr int32_t kEndOfLetters = 0x40000;
    UnicodeClasses found;
    const auto extend = [](CharSet& set, int32_t point, int32_t widest_gap) {
      if (set.empty() || point - set.back().last > widest_gap + 1) set.push_back({point, point});
      set.back().last = point;
    };
    for (int32_t point = 0; point < kEndOfLetters; ++point) {
      const char* category = utf8proc_category_string(point);
      // Exact, \W would have 700 ranges, each with its escapes. So the few marks between the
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

CharSet Normalized(CharSet set) {
  std::ranges::sort(set, {}, &CharRange::first);
  CharSet merged;
  const auto add = [&](int32_t first, int32_t last) {
    if (first > last) return;
    if (merged.empty() || first > merged.back().last + 1) merged.push_back({first, last});
    merged.back().last = std::max(merged.back().last, last);
  };
  for (const auto [first, last] : set) add(first, std::min(last, 0xD7FF));
  for (const auto [first, last] : set) add(std::max(first, 0xE000), last);
  return merged;
}

CharSet Complement(const CharSet& set) {
  CharSet gaps;
  int32_t next = 0;
  for (const auto [first, last] : Normalized(set)) {
    gaps.push_back({next, first - 1});
    next = last + 1;
  }
  gaps.push_back({next, kLastCodePoint});
  return Normalized(std::move(gaps));
}

CharSet Intersection(const CharSet& first, const CharSet& second) {
  CharSet outside = Complement(first);
  for (const CharRange range : Complement(second)) outside.push_back(range);
  return Complement(outside);
}

CharSet NamedClass(char letter, Dialect dialect) {
  const bool python = dialect == Dialect::kPython;
  if (letter == 'd') return python ? Unicode().digits : CharSet{{'0', '9'}};
  if (letter == 'w') {
    return python ? Unicode().word : CharSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  }
  if (letter == '.') {
    if (dialect != Dialect::kJavaScript) return Complement({{'\n', '\n'}});
    return Complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
  }
  CharSet spaces = {{'\t', '\r'}, {' ', ' '}};
  if (dialect == Dialect::kAscii) return spaces;
  spaces.insert(spaces.end(), {{0x2000, 0x200A}, {0x2028, 0x2029}});
  for (const int32_t point : {0xA0, 0x1680, 0x202F, 0x205F, 0x3000, python ? 0x85 : 0xFEFF}) {
    spaces.push_back({point, point});
  }
  if (python) spaces.push_back({0x1C, 0x1F});
  return spaces;
}

CharSet WithOtherCases(CharSet set, Dialect dialect) {
  // Twice, since a letter can have three forms: k, K and the Kelvin sign.
  for (int round = 0; round < 2; ++round) {
    const CharSet known = Normalized(set);
    const auto has = [&](int32_t point) {
      const auto range = std::ranges::lower_bound(known, point, {}, &CharRange::last);
      return range != known.end() && range->first <= point;
    };
    for (const auto& [one, other] : Unicode().cases) {
      if (dialect == Dialect::kAscii && one > 0x7F) break;
      if (has(one) != has(other)) set.insert(set.end(), {{one, one}, {other, other}});
    }
  }
  return set;
}

}  // namespace spillway
