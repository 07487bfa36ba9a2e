#include "engine/hub/address.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "engine/checkpoint/gguf/gguf_names.h"

namespace spillway {
namespace {

using PathParts = std::span<const std::string>;

constexpr std::string_view kHubScheme = "hf://";
constexpr std::array<std::string_view, 4> kHubHosts = {"huggingface.co/", "www.huggingface.co/",
                                                       "hf.co/", "www.hf.co/"};
// In a page's address, each of these is followed by a revision.
constexpr std::array<std::string_view, 6> kRevisionViews = {"tree", "blob",   "resolve",
                                                            "raw",  "commit", "commits"};
constexpr std::array<std::string_view, 6> kOtherSections = {"datasets", "spaces", "collections",
                                                            "papers",   "docs",   "models"};

bool IsAmong(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

bool SkipPrefix(std::string_view& text, std::string_view prefix) {
  if (!absl::StartsWithIgnoreCase(std::string(text), std::string(prefix))) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Leaves the path, without its first slash.
bool SkipHubOrigin(std::string_view& address) {
  if (!SkipPrefix(address, "https://")) SkipPrefix(address, "http://");
  return std::ranges::any_of(kHubHosts, [&](auto host) { return SkipPrefix(address, host); });
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool escaped = text.front() == '%' && text.size() >= 3 &&
                         std::from_chars(&text[1], &text[1] + 2, byte, 16).ptr == &text[1] + 2;
    decoded += escaped ? static_cast<char>(byte) : text.front();
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

std::string Take(PathParts& parts, size_t count) {
  count = std::min(count, parts.size());
  std::string taken = absl::StrJoin(parts.first(count), "/");
  parts = parts.subspan(count);
  return taken;
}

// The file that a page shows in its side panel, or nothing.
std::string ShownFile(std::string_view address) {
  constexpr std::string_view kKey = "show_file_info=";
  const size_t key = address.find(kKey);
  if (key == std::string_view::npos) return "";
  address.remove_prefix(key + kKey.size());
  return PercentDecoded(address.substr(0, address.find_first_of("&#")));
}

// The errors do not repeat the address, which may hold a password or a signed link's token.
absl::Status NotAModelAddress() {
  return InvalidArgument(
      "the address names no model; give one like https://huggingface.co/org/name");
}

}  // namespace

bool IsWebAddress(std::string_view text) {
  return text.find("://") != std::string_view::npos || SkipHubOrigin(text);
}

absl::StatusOr<RepoId> ParseHubAddress(std::string_view address, std::string_view endpoint) {
  const bool is_page = !SkipPrefix(address, kHubScheme);
  if (!is_page) {
    SkipPrefix(address, "models/");
  } else if (!SkipPrefix(address, fmt::format("{}/", endpoint)) && !SkipHubOrigin(address)) {
    return InvalidArgument(
        "the address is not on huggingface.co or HF_ENDPOINT; download the model, and give its "
        "path");
  }
  std::vector<std::string> decoded = absl::StrSplit(
      std::string(address.substr(0, address.find_first_of("?#"))), '/', absl::SkipEmpty());
  for (std::string& part : decoded) part = PercentDecoded(part);
  PathParts parts = decoded;
  if (parts.empty() || IsAmong(kOtherSections, parts.front())) return NotAModelAddress();

  const bool has_no_owner =
      parts.size() > 2 && IsAmong(kRevisionViews, parts[1]) && !IsAmong(kRevisionViews, parts[2]);
  std::string name = Take(parts, has_no_owner ? 1 : 2);
  if (name.ends_with(".git")) name.resize(name.rfind('.'));
  std::optional<RepoId> id = ParseRepoId(name);
  if (!id) return NotAModelAddress();
  if (id->tag == "latest") id->tag.clear();  // Ollama's name for no tag

  bool is_folder = false;
  if (is_page && parts.size() > 1 && IsAmong(kRevisionViews, parts.front())) {
    is_folder = Take(parts, 1) == "tree";
    id->revision = Take(parts, parts.front() == "refs" ? 3 : 1);
    id->names_revision = true;
  } else if (is_page) {
    parts = {};  // another of the model's pages, such as its discussions
  } else if (id->revision == "refs") {
    id->revision += "/" + Take(parts, 2);
  }
  const bool is_nested = parts.size() > 1;
  std::string path = ShownFile(address);
  if (!HasGgufSuffix(path)) path = Take(parts, parts.size());
  if (HasGgufSuffix(path) || is_folder) {
    if (!path.empty()) id->tag = path;
  } else if (is_nested) {
    return InvalidArgument(
        "only a GGUF model is fetched from a repository's subfolder; download it, and give its "
        "path");
  }
  if (!IsSafeRelativePath(id->revision) || (!id->tag.empty() && !IsSafeRelativePath(id->tag))) {
    return NotAModelAddress();
  }
  return *std::move(id);
}

absl::StatusOr<RepoId> ParseHubModel(std::string_view text, std::string_view endpoint) {
  if (IsWebAddress(text)) return ParseHubAddress(text, endpoint);
  if (std::optional<RepoId> id = ParseRepoId(text)) return *std::move(id);
  return InvalidArgument("{} is not a hub id; write org/name, org/name@revision or org/name:TAG",
                         text);
}

}  // namespace spillway
