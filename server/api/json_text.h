#pragma once

#include <string>
#include <string_view>

// Replies are written as text: a tree of JSON values for each token would cost more than the write.

namespace spillway {

// A JSON string. Bytes that form no character become U+FFFD.
std::string Quote(std::string_view text);

// Adds items to a list that has commas between them.
inline void AppendJson(std::string& list, std::string_view items) {
  if (!list.empty() && !items.empty()) list += ',';
  list += items;
}

// What `write` returns for each item, with commas between.
template <typename Items, typename Write>
std::string JoinJson(const Items& items, const Write& write) {
  std::string joined;
  for (const auto& item : items) AppendJson(joined, write(item));
  return joined;
}

}  // namespace spillway
