#include "server/cli/parsing/stray_variables.h"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

constexpr std::string_view kVariablePrefix = "SPILLWAY_";
// The test suite's own, which the servers that it starts inherit.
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

// Beyond a slip of two letters, a name that holds the other is the better guess: PORT is more
// likely HTTP_PORT than HOST.
std::pair<int, size_t> Remoteness(std::string_view typed, std::string_view name) {
  typed.remove_prefix(kVariablePrefix.size());
  name.remove_prefix(kVariablePrefix.size());
  const size_t distance = EditDistance(typed, name);
  if (distance <= std::min<size_t>(2, typed.size() / 3)) return {0, distance};
  const bool nested =
      name.find(typed) != std::string_view::npos || typed.find(name) != std::string_view::npos;
  return {nested ? 1 : 2, distance};
}

}  // namespace

std::vector<std::string> WarnOfStrayVariables(const char* const* environment,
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
        known, {}, [&](const std::string& candidate) { return Remoteness(upper, candidate); });
    warnings.push_back(
        fmt::format("the variable {} is unknown and has no effect; the nearest is {}",
                    Printable(name), *nearest));
  }
  return warnings;
}

}  // namespace spillway
