#pragma once

#include <optional>
#include <string>
#include <string_view>

// Replies are written as text, because building a JSON tree for each token would cost more than
// sending it.

namespace spillway {

// Writes a JSON string. Invalid UTF-8 becomes U+FFFD.
std::string Quote(std::string_view text);
std::string QuoteOrNull(const std::optional<std::string>& text);
const char* BoolOrNull(std::optional<bool> flag);

// Appends to a comma-separated list.
inline void AppendJson(std::string& list, std::string_view items) {
  if (!list.empty() && !items.empty()) list += ',';
  list += items;
}

// Joins what `write` returns for each item with commas.
template <typename Items, typename Write>
std::string JoinJson(const Items& items, const Write& write) {
  std::string joined;
  for (const auto& item : items) AppendJson(joined, write(item));
  return joined;
}

}  // namespace spillway
