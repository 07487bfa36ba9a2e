#include "server/cli/parsing/unknown_arguments.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "server/cli/parsing/foreign_flags.h"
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

bool IsTypoOf(std::string_view typed, std::string_view name) {
  return EditDistance(typed, name) <= std::min<size_t>(2, typed.size() / 3);
}

// Ranks a known name as a correction, lowest first. Beyond a typo of two letters, a name that
// contains the other is the better guess: PORT is more likely HTTP_PORT than HOST.
std::pair<int, size_t> Dissimilarity(std::string_view typed, std::string_view name) {
  typed.remove_prefix(kVariablePrefix.size());
  name.remove_prefix(kVariablePrefix.size());
  const size_t distance = EditDistance(typed, name);
  if (IsTypoOf(typed, name)) return {0, distance};
  const bool nested =
      name.find(typed) != std::string_view::npos || typed.find(name) != std::string_view::npos;
  return {nested ? 1 : 2, distance};
}

// Returns a flag's name without any value that is attached to it, with or without a separator.
// The value could be an API key, so no message may repeat it.
std::string_view FlagNameIn(std::string_view word) {
  constexpr std::string_view kKey = "key";
  if (!word.starts_with("--")) {
    const std::string_view name = word.substr(0, word.find('='));
    return FindForeignFlag(name) ? name : word.substr(0, 2);
  }
  const size_t key = absl::AsciiStrToLower(std::string(word)).find(kKey);
  if (key != std::string::npos) word = word.substr(0, key + kKey.size());
  const auto in_name = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  return {word.begin(), std::ranges::find_if_not(word, in_name)};
}

const CLI::Option* FindFlag(const CLI::App& command, std::string_view name) {
  return command.get_option_no_throw(std::string(name));
}

// Returns nothing for a flag that no other server has, or that has no counterpart in this command.
std::optional<std::string> AdviseOnForeignFlag(const CLI::App& command, std::string_view name) {
  const std::optional<ForeignFlag> flag = FindForeignFlag(name);
  if (!flag) return std::nullopt;
  if (flag->ours.empty()) return std::string(flag->note);
  for (const std::string& ours : CLI::detail::split(std::string(flag->ours), ' ')) {
    if (FindFlag(command, ours) == nullptr) continue;
    return fmt::format("use {}{}{}", ours, flag->note.empty() ? "" : " ", flag->note);
  }
  return std::nullopt;
}

std::string AdviseOnFlag(const CLI::App& app, const CLI::App& command, std::string_view typed) {
  if (FindFlag(command, typed) != nullptr) return "put a space between it and its value";
  std::string name(typed);
  std::ranges::replace(name, '_', '-');  // vLLM takes either
  if (FindFlag(command, name) != nullptr) return "use " + name;
  if (auto advice = AdviseOnForeignFlag(command, name)) return *std::move(advice);
  std::vector<std::string> owners;
  for (const CLI::App* other : app.get_subcommands({})) {
    if (FindFlag(*other, name) != nullptr) owners.push_back(other->get_name());
  }
  if (!owners.empty()) {
    return fmt::format("it goes after {} {}", owners.size() == 1 ? "the command" : "the commands",
                       absl::StrJoin(owners, ", "));
  }
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& ours : option->get_lnames()) {
      if (name.size() > 2 && IsTypoOf(name.substr(2), ours)) return "the nearest is --" + ours;
    }
  }
  return "see --help";
}

absl::StatusOr<const CLI::App*> FindCommand(const CLI::App& app, const std::string& word) {
  std::string_view meant = CommandForForeign(word);
  for (const CLI::App* command : app.get_subcommands({})) {
    if (word == command->get_name()) return command;
    if (meant.empty() && IsTypoOf(word, command->get_name())) meant = command->get_name();
  }
  return InvalidArgument("the command {} is unknown; {}", Printable(word),
                         meant.empty() ? "see --help" : fmt::format("use `spillway {}`", meant));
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

absl::Status CheckNamesAreKnown(const CLI::App& app, std::span<const std::string> arguments) {
  const CLI::App* command = &app;
  for (size_t i = 0; i < arguments.size() && arguments[i] != "--"; ++i) {
    const std::string& word = arguments[i];
    if (!word.starts_with('-') || word == "-") {
      if (command != &app) continue;
      SPILLWAY_ASSIGN_OR_RETURN(command, FindCommand(app, word));
      continue;
    }
    const std::string name = word.starts_with("--") ? word.substr(0, word.find('=')) : word;
    const CLI::Option* flag = FindFlag(*command, name);
    if (flag == nullptr) {
      const std::string_view shown = FlagNameIn(word);
      return InvalidArgument("the flag {} is unknown here; {}", Printable(shown),
                             AdviseOnFlag(app, *command, shown));
    }
    const bool has_value = word.size() > name.size() + 1;
    if (flag->get_items_expected_max() > 0 && !has_value) ++i;
  }
  return absl::OkStatus();
}

absl::Status StrayValueError() {
  return InvalidArgument("a value has no flag before it; quote values with spaces, or see --help");
}

absl::Status CheckNoKeyAsValue(std::string_view flag, std::span<const std::string> values) {
  const auto is_key = [](const std::string& value) { return value.starts_with("--api-key"); };
  if (std::ranges::none_of(values, is_key)) return absl::OkStatus();
  return InvalidArgument("{} has no value before --api-key; give it one", flag);
}

}  // namespace spillway
