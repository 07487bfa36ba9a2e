#include "server/service/admission/api_keys.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/text/text_file.h"
#include "engine/text/utf8.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

bool EqualInConstantTime(std::string_view guess, std::string_view key) {
  // Volatile, so that the compiler cannot leave the loop at the first difference.
  volatile size_t difference = guess.size() ^ key.size();
  for (size_t i = 0; i < guess.size(); ++i) {
    difference = difference | static_cast<unsigned char>(guess[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

// Strips the spaces and quotes that people put around a value.
std::string BareValue(const std::string& text) {
  const std::string value(absl::StripAsciiWhitespace(text));
  const bool quoted =
      value.size() > 1 && value.front() == value.back() && (value[0] == '"' || value[0] == '\'');
  return quoted ? value.substr(1, value.size() - 2) : value;
}

absl::StatusOr<ApiKey> ParseKeyLine(const std::string& line, const std::vector<ApiKey>& earlier) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 1));
  ApiKey entry{BareValue(parts.first), BareValue(parts.second)};
  if (!IsValidUtf8(line) || std::ranges::any_of(entry.name, absl::ascii_iscntrl)) {
    return InvalidArgument("is not plain text; save the file as UTF-8");
  }
  if (entry.name.empty() || entry.key.empty()) {
    return InvalidArgument("lacks a name or a key; write name:key");
  }
  if (!std::ranges::all_of(entry.key, absl::ascii_isgraph)) {
    return InvalidArgument("has a key that a header cannot carry; use ASCII with no spaces");
  }
  const auto same = std::ranges::find(earlier, entry.key, &ApiKey::key);
  if (same != earlier.end() && same->name != entry.name) {
    return InvalidArgument("repeats another name's key; give each name its own");
  }
  return entry;
}

const ApiKey* FindApiKey(std::string_view authorization, const std::vector<ApiKey>& keys) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string scheme(authorization.substr(0, kScheme.size()));
  if (!absl::EqualsIgnoreCase(scheme, std::string(kScheme))) return nullptr;
  const ApiKey* found = nullptr;
  for (const ApiKey& entry : keys) {
    if (EqualInConstantTime(authorization.substr(scheme.size()), entry.key)) found = &entry;
  }
  return found;
}

}  // namespace

absl::StatusOr<std::vector<ApiKey>> ReadApiKeyFile(const std::filesystem::path& file) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
  const std::vector<std::string> lines =
      absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n');
  std::vector<ApiKey> keys;
  for (size_t i = 0; i < lines.size(); ++i) {
    // A key has no white space, so a # after any starts a comment.
    std::string line = " " + lines[i];
    line.resize(std::min({line.size(), line.find(" #"), line.find("\t#")}));
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    absl::StatusOr<ApiKey> entry = ParseKeyLine(line, keys);
    if (!entry.ok()) {
      return InvalidArgument("line {} of {} {}", i + 1, file.string(), MessageOf(entry.status()));
    }
    keys.push_back(*std::move(entry));
  }
  return keys;
}

void ApiKeyStore::Replace(std::vector<ApiKey> keys) {
  const std::scoped_lock lock(mutex_);
  keys_ = std::move(keys);
}

absl::StatusOr<std::string> ApiKeyStore::Authorize(std::string_view authorization) const {
  const std::scoped_lock lock(mutex_);
  if (const ApiKey* found = FindApiKey(authorization, keys_)) return found->name;
  return WithErrorCode(absl::UnauthenticatedError(
                           "the API key is missing or wrong; send 'Authorization: Bearer KEY'"),
                       "invalid_api_key");
}

}  // namespace spillway
