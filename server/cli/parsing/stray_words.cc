#include "server/cli/parsing/stray_words.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

// Without a value that was joined to it, by any sign or by none.
std::string_view FlagNameIn(std::string_view word) {
  constexpr std::string_view kKey = "key";
  if (!word.starts_with("--")) return word.substr(0, 2);
  const size_t key = absl::AsciiStrToLower(std::string(word)).find(kKey);
  if (key != std::string::npos) word = word.substr(0, key + kKey.size());
  const auto in_name = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  return {word.begin(), std::ranges::find_if_not(word, in_name)};
}

}  // namespace

absl::Status RefuseStrayWords(std::span<const std::string> words, std::string_view first) {
  const std::string_view word = words.empty() ? std::string_view() : words.front();
  if (word.starts_with('-')) {
    return InvalidArgument("the flag {} is unknown here; see --help", Printable(FlagNameIn(word)));
  }
  if (word == first)
    return InvalidArgument("the command {} is unknown; see --help", Printable(word));
  return InvalidArgument("a value has no flag before it; quote values with spaces, or see --help");
}

absl::Status CheckTookNoKey(std::string_view flag, std::span<const std::string> values) {
  const auto is_key = [](const std::string& value) { return value.starts_with("--api-key"); };
  if (std::ranges::none_of(values, is_key)) return absl::OkStatus();
  return InvalidArgument("{} has no value before --api-key; give it one", flag);
}

}  // namespace spillway
