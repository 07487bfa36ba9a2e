#include "engine/hub/names.h"

#include <fmt/core.h>

#include <algorithm>

#include "absl/strings/ascii.h"

namespace spillway {
namespace {

bool HasSubstring(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// The hub's own rule. "--" is excluded because the cache writes "/" that way.
bool IsRepoPart(std::string_view part) {
  constexpr size_t kLongest = 96;
  const auto is_word = [](char letter) { return absl::ascii_isalnum(letter) || letter == '_'; };
  const auto is_inner = [&](char letter) {
    return is_word(letter) || HasSubstring(".-", {&letter, 1});
  };
  return !part.empty() && part.size() <= kLongest && is_word(part.front()) &&
         is_word(part.back()) && std::ranges::all_of(part, is_inner) && !HasSubstring(part, "--") &&
         !HasSubstring(part, "..");
}

bool IsLowerHex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

std::string RepoId::ToString() const {
  return name + (revision == "main" ? "" : "@" + revision) + (tag.empty() ? "" : ":" + tag);
}

std::optional<RepoId> ParseRepoId(std::string_view text) {
  const size_t at = text.find('@');
  const size_t colon = text.find(':');  // Git allows none in a revision
  const std::string_view name = text.substr(0, std::min(at, colon));
  const size_t slash = name.find('/');
  if (!IsRepoPart(name.substr(0, slash))) return std::nullopt;
  if (slash != std::string_view::npos && !IsRepoPart(name.substr(slash + 1))) return std::nullopt;
  RepoId id{.name = std::string(name)};
  const auto after = [&](size_t mark, size_t other) {
    return text.substr(0, other > mark ? other : text.size()).substr(mark + 1);
  };
  id.names_revision = at != std::string_view::npos;
  if (id.names_revision) id.revision = after(at, colon);
  if (colon != std::string_view::npos) {
    id.tag = after(colon, at);
    if (!IsSafeRelativePath(id.tag)) return std::nullopt;
  }
  if (!IsSafeRelativePath(id.revision)) return std::nullopt;
  return id;
}

bool IsSafeRelativePath(std::string_view name) {
  const std::string framed = fmt::format("/{}/", name);
  return !HasSubstring(framed, "//") && !HasSubstring(framed, "/./") &&
         !HasSubstring(framed, "/../") &&
         std::ranges::none_of(name, [](char letter) { return absl::ascii_iscntrl(letter); });
}

bool IsSha1(std::string_view text) { return text.size() == 40 && IsLowerHex(text); }

bool IsSha256(std::string_view text) { return text.size() == 64 && IsLowerHex(text); }

std::string EscapeForUrl(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const char letter : text) {
    if (absl::ascii_isalnum(letter) || HasSubstring("-._~", {&letter, 1}) ||
        HasSubstring(kept, {&letter, 1})) {
      escaped += letter;
    } else {
      escaped += fmt::format("%{:02X}", static_cast<unsigned char>(letter));
    }
  }
  return escaped;
}

}  // namespace spillway
