#include "base/message_text.h"

#include <fmt/core.h>

#include <algorithm>

namespace spillway {

std::string Excerpt(std::string_view text) {
  constexpr size_t kLongest = 120;
  std::string excerpt(text.substr(0, kLongest));
  std::ranges::replace_if(excerpt, [](unsigned char byte) { return byte < ' '; }, '?');
  return text.size() > kLongest ? excerpt + "..." : excerpt;
}

std::string ListExamples(const std::vector<std::string>& items) {
  constexpr size_t kMost = 3;
  std::string list;
  for (size_t i = 0; i < std::min(items.size(), kMost); ++i) {
    list += (i == 0 ? "" : ", ") + Excerpt(items[i]);
  }
  return items.size() > kMost ? list + ", ..." : list;
}

std::string CountOf(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace spillway
