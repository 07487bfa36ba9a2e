#include "server/cli/parsing/unknown_arguments.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

constexpr std::string_view kVariablePrefix = "SPILLWAY_";
// These variables belong to the test suite, and the servers that it starts inherit them.
constexpr std::string_view kTestVariablePrefix = "SPILLWAY_TEST_";

size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// Ranks a known name as a correction, lowest first. Beyond a typo of two letters, a name that
// contains the other is the better guess: PORT is more likely HTTP_PORT than HOST.
std::pair<int, size_t> Dissimilarity(std::string_view typed, std::string_view name) {
  typed.remove_prefix(kVariablePrefix.size());
  name.remove_prefix(kVariablePrefix.size());
  const size_t distance = EditDistance(typed, name);
  if (distance <= std::min<size_t>(2, typed.size() / 3)) return {0, distance};
  const bool nested =
      name.find(typed) != std::string_view::npos || typed.find(name) != std::string_view::npos;
  return {nested ? 1 : 2, distance};
}

// Returns a flag's name without any value that is attached to it, with or without a separator.
// The value could be an API key, so no message may repeat it.
std::string_view FlagNameIn(std::string_view word) {
  constexpr std::string_view kKey = "key";
  if (!word.starts_with("--")) return word.substr(0, 2);
  const size_t key = absl::AsciiStrToLower(std::string(word)).find(kKey);
  if (key != std::string::npos) word = word.substr(0, key + kKey.size());
  const auto in_name = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  return {word.begin(), std::ranges::find_if_not(word, in_name)};
}

}  // namespace

std::vector<std::string> WarnOfUnknownVariables(const char* const* environment,
                                                const std::vector<std::string>& known) {
  std::vector<std::string> warnings;
  for (; *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const std::string name(entry.substr(0, entry.find('=')));
    const std::string upper = absl::AsciiStrToUpper(name);
    const bool unset = entry.size() <= name.size() + 1;
    if (unset || !upper.starts_with(kVariablePrefix) || name.starts_with(kTestVariablePrefix) ||
        std::ranges::find(known, name) != known.end()) {
      continue;
    }
    const auto nearest = std::ranges::min_element(
        known, {}, [&](const std::string& candidate) { return Dissimilarity(upper, candidate); });
    warnings.push_back(
        fmt::format("the variable {} is unknown and has no effect; the nearest is {}",
                    Printable(name), *nearest));
  }
  return warnings;
}

absl::Status RefuseUnknownArguments(std::span<const std::string> words, std::string_view first) {
  const std::string_view word = words.empty() ? std::string_view() : words.front();
  if (word.starts_with('-')) {
    return InvalidArgument("the flag {} is unknown here; see --help", Printable(FlagNameIn(word)));
  }
  if (word == first) {
    return InvalidArgument("the command {} is unknown; see --help", Printable(word));
  }
  return InvalidArgument("a value has no flag before it; quote values with spaces, or see --help");
}

absl::Status CheckNoKeyAsValue(std::string_view flag, std::span<const std::string> values) {
  const auto is_key = [](const std::string& value) { return value.starts_with("--api-key"); };
  if (std::ranges::none_of(values, is_key)) return absl::OkStatus();
  return InvalidArgument("{} has no value before --api-key; give it one", flag);
}

}  // namespace spillway
