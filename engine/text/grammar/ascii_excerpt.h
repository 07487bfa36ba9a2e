#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace spillway {

// Text that may be a client's, made short and printable for a message.
inline std::string AsciiExcerpt(std::string_view text) {
  constexpr size_t kLongest = 120;
  std::string excerpt(text.substr(0, kLongest));
  std::ranges::replace_if(
      excerpt, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return text.size() > kLongest ? excerpt + "..." : excerpt;
}

}  // namespace spillway
