#pragma once

// Checks on every name that a user or a hub can put into a path or a URL.

#include <optional>
#include <string>
#include <string_view>

namespace spillway {

struct RepoId {
  std::string name;  // "org/name", or "name" for the hub's oldest models
  std::string revision = "main";
  std::string tag;              // selects a GGUF model; may be empty
  bool names_revision = false;  // false where "main" is only the default

  // As a user would write it.
  [[nodiscard]] std::string ToString() const;
};

// Reads name[@revision][:tag], with the last two in either order. Nothing for text that cannot be a
// hub id, which includes most paths.
std::optional<RepoId> ParseRepoId(std::string_view text);

// Whether a folder joined with `name` is certain to lie inside that folder.
bool IsSafeRelativePath(std::string_view name);

bool IsSha1(std::string_view text);
bool IsSha256(std::string_view text);

// Percent-encodes all but unreserved characters and those in `kept`.
std::string EscapeForUrl(std::string_view text, std::string_view kept = "");

}  // namespace spillway
