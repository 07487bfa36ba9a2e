#include "server/cli/corpus/json_values.h"

#include <algorithm>

#include "server/api/fields.h"
#include "server/cli/corpus/records.h"

namespace spillway {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";
constexpr std::string_view kJsonSeparators = " \t\r\n,:";

// Returns the length of the value that starts the text, or npos if it is never closed.
size_t JsonValueLength(std::string_view text) {
  if (text.substr(0, 1).find_first_of("{[\"") != 0) {
    return std::min(text.find_first_of(kJsonSeparators, 1), text.size());
  }
  size_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') in_string = !in_string;
    if (in_string) {
      if (letter == '\\') ++at;
      continue;
    }
    if (letter == '{' || letter == '[') ++depth;
    if (letter == '}' || letter == ']') --depth;
    if (depth == 0) return at + 1;
  }
  return std::string_view::npos;
}

std::vector<std::string_view> SplitJsonValues(std::string_view text) {
  std::vector<std::string_view> values;
  while (true) {
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(kJsonSeparators)));
    if (text.empty()) return values;
    values.push_back(text.substr(0, JsonValueLength(text)));
    text.remove_prefix(values.back().size());
  }
}

// The items of an array, or the keys and values of an object.
std::vector<std::string_view> PartsOfJson(std::string_view value) {
  return SplitJsonValues(value.substr(1, value.size() - 2));
}

// Returns the array of a file like {"version": 1, "data": [...]}, and any other value as it is.
std::string_view WithoutWrapper(std::string_view value) {
  if (!value.starts_with('{') || !value.ends_with('}')) return value;
  const std::vector<std::string_view> parts = PartsOfJson(value);
  std::vector<std::string_view> arrays;
  for (size_t key = 0; key + 1 < parts.size(); key += 2) {
    if (IsRecordKey(parts[key].substr(1, parts[key].size() - 2))) return value;
    const std::string_view member = parts[key + 1];
    if (!member.starts_with('[')) continue;
    // Strings do not count, or a model's config would pass for a data set.
    const size_t first = member.find_first_not_of(kJsonSpace, 1);
    if (first != std::string_view::npos && first == member.find_first_of("{[", 1)) {
      arrays.push_back(member);
    }
  }
  return arrays.size() == 1 ? arrays.front() : value;
}

}  // namespace

bool IsJsonLines(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kJsonSpace)));
  const std::string_view line = text.substr(0, text.find('\n'));
  return text.find_first_not_of(kJsonSpace, line.size()) != std::string_view::npos &&
         JsonValueLength(line) == line.find_last_not_of(kJsonSpace) + 1;
}

std::vector<std::string_view> SplitJsonRecords(std::string_view text) {
  std::vector<std::string_view> values = SplitJsonValues(text);
  if (values.size() == 1) values.front() = WithoutWrapper(values.front());
  std::vector<std::string_view> records;
  for (const std::string_view value : values) {
    if (!value.starts_with('[') || JsonValueLength(value) != value.size()) {
      records.push_back(value);
      continue;
    }
    const std::vector<std::string_view> items = PartsOfJson(value);
    if (!items.empty() && IsTurn(ParseOrDiscard(items.front()))) {
      records.push_back(value);  // one chat
    } else {
      records.insert(records.end(), items.begin(), items.end());
    }
  }
  return records;
}

}  // namespace spillway
