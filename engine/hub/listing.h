#pragma once

// The files of one commit, as the hub lists them and as the cache records them.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace spillway {

struct ListedFile {
  uint64_t size = 0;
  std::string git_sha1;
  std::string sha256;    // Large files only. Their `git_sha1` is that of a pointer file.
  std::string xet_hash;  // Carried along for huggingface_hub, which shares the record.

  // The hash of the content, which also names the file among the cache's blobs.
  [[nodiscard]] const std::string& hash() const { return sha256.empty() ? git_sha1 : sha256; }
  bool operator==(const ListedFile&) const = default;
};

// The key is the file's name. Every name that the parsers below accept is safe to use in a path.
using Listing = std::map<std::string, ListedFile>;

// Adds one page of the hub's tree API. kPermissionDenied means that the hub hides the hashes, as it
// does for a gated model.
absl::Status AddTreePage(std::string_view page, Listing& listing);

// The format of huggingface_hub's trees/<commit>.json.
std::string FormatListingRecord(const Listing& listing);
std::optional<Listing> ParseListingRecord(std::string_view text);

}  // namespace spillway
