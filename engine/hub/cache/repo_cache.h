#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "engine/hub/hub.h"
#include "engine/hub/listing.h"

namespace spillway {

// One repository's part of the cache, laid out as huggingface_hub lays it out:
//
//   models--org--name/blobs/<hash>               content
//                     snapshots/<commit>/<name>  links to blobs
//                     trees/<commit>.json        the commit's listing
//                     refs/<revision>            the commit that it named when last fetched
//   .locks/models--org--name/<hash>.lock
class RepoCache {
 public:
  RepoCache(const std::filesystem::path& cache, const std::string& repo_name);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] const std::filesystem::path& locks() const { return locks_; }

  // Whether any download of this repository ever began.
  [[nodiscard]] bool Exists() const;
  [[nodiscard]] std::filesystem::path Snapshot(const std::string& commit) const;
  [[nodiscard]] std::filesystem::path Blob(const ListedFile& file) const;

  [[nodiscard]] std::optional<std::string> ReadRef(const std::string& revision) const;
  absl::Status WriteRef(const std::string& revision, const std::string& commit) const;
  [[nodiscard]] std::optional<Listing> ReadListing(const std::string& commit) const;
  absl::Status WriteListing(const std::string& commit, const Listing& listing) const;
  // The names and sizes of what the snapshot holds.
  [[nodiscard]] Listing ListSnapshot(const std::string& commit) const;

  // The commits of the snapshots that no ref names, the last changed first.
  [[nodiscard]] std::vector<std::string> ListDetachedCommits() const;

  // The bytes of `file` that are neither in its blob nor in a partial download.
  [[nodiscard]] uint64_t BytesToFetch(const ListedFile& file) const;
  absl::Status CheckSpace(uint64_t bytes) const;

  // Waits for the blob's lock, which is held until the result is closed.
  absl::StatusOr<File> Lock(const std::string& name, const ListedFile& file,
                            const HubOptions& options) const;
  // Puts a finished blob into the snapshot. The caller holds its lock.
  absl::Status Link(const std::string& commit, const std::string& name,
                    const ListedFile& file) const;
  // Deletes the partial downloads that no process is working on, except those of `kept`.
  void RemoveAbandonedDownloads(const Listing& kept = {}) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

bool HasListedSize(const std::filesystem::path& path, const ListedFile& file);

}  // namespace spillway
