#pragma once

// Deletes models from the cache, which other programs share and must find sound afterwards.

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/hub/cache/cached_repo.h"
#include "engine/hub/names.h"

namespace spillway {

class Removal {
 public:
  // Selects a tag's files in every snapshot, a revision, a tag within a revision, or else the whole
  // repository. It changes nothing, and fails if another process uses any of that.
  static absl::StatusOr<Removal> Plan(const std::filesystem::path& cache, const RepoId& id);

  // What the id names, for the user to confirm: the folder, a snapshot, a ref, or GGUF files.
  [[nodiscard]] const std::vector<std::filesystem::path>& subjects() const { return subjects_; }
  // Every file and link that will go, with no link among its folders.
  [[nodiscard]] const std::set<std::filesystem::path>& doomed() const { return doomed_; }
  [[nodiscard]] uint64_t bytes() const;

  // Deletes what was selected. It first looks again at what is shared and what is in use.
  absl::Status Run();

 private:
  Removal(RepoId id, CachedRepo repo);

  absl::Status Select();
  absl::Status SelectTag(const std::string& commit);
  void SelectRevision(const std::string& commit);
  void AddBookkeeping();
  void AddUnsharedBlobs();
  [[nodiscard]] absl::Status CheckUnused() const;
  absl::Status Complete();

  RepoId id_;
  CachedRepo repo_;
  std::vector<std::filesystem::path> subjects_;
  std::set<std::filesystem::path> selected_;
  std::set<std::string> commits_;  // of the selected files
  std::set<std::filesystem::path> doomed_;
  bool empties_repo_ = false;
};

}  // namespace spillway
