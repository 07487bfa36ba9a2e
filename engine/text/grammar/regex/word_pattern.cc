#include "engine/text/grammar/regex/word_pattern.h"

#include <algorithm>
#include <cctype>
#include <span>
#include <string_view>

#include "base/status.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

// The words are sorted and distinct, and share their first `start` bytes.
void AppendEndings(std::span<const std::string> words, size_t start, std::string& pattern) {
  while (start < words.front().size()) {
    size_t end = start;
    const char32_t character = NextCodePoint(words.front(), end);
    if (words.back().compare(start, end - start, words.front(), start, end - start) != 0) break;
    const bool plain = character < 128 && std::isalnum(static_cast<int>(character)) != 0;
    pattern += plain ? std::string(1, static_cast<char>(character))
                     : fmt::format("\\u{{{:x}}}", static_cast<uint32_t>(character));
    start = end;
  }
  if (words.size() == 1) return;
  const bool may_end = words.front().size() == start;
  if (may_end) words = words.subspan(1);
  for (char before = '('; !words.empty(); before = '|') {
    size_t end = start;
    NextCodePoint(words.front(), end);
    const auto rest = std::ranges::partition_point(words, [&](const std::string& word) {
      return word.compare(start, end - start, words.front(), start, end - start) == 0;
    });
    pattern += before;
    AppendEndings({words.begin(), rest}, start, pattern);
    words = {rest, words.end()};
  }
  pattern += may_end ? ")?" : ")";
}

}  // namespace

std::string PatternOfWords(std::vector<std::string> words) {
  std::ranges::sort(words);
  words.erase(std::ranges::unique(words).begin(), words.end());
  std::string pattern;
  AppendEndings(words, 0, pattern);
  return pattern;
}

}  // namespace spillway
