#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/status.h"

namespace spillway {

// A hidden folder that is locked while its process lives, and is removed by the destructor.
class WorkFolder {
 public:
  // Also creates `parent` and its ancestors. The destructor removes those too if they are empty.
  static absl::StatusOr<std::unique_ptr<WorkFolder>> Make(const std::filesystem::path& parent);

  WorkFolder() = default;
  ~WorkFolder();
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // The random part of the folder's name.
  [[nodiscard]] std::string tag() const;

 private:
  std::filesystem::path path_;
  File lock_;
  std::vector<std::filesystem::path> made_parents_;  // the deepest first
};

bool IsWorkFolder(const std::filesystem::path& path);

// Removes the work folders whose processes have died, unless they hold any of `sources`.
void RemoveAbandonedWork(const std::filesystem::path& parent,
                         std::span<const std::filesystem::path> sources);

// Whether `folder` is or holds what `path` leads to.
bool FolderHolds(const std::filesystem::path& folder, const std::filesystem::path& path);

// False for a link to a folder.
bool IsRealFolder(const std::filesystem::path& path);

}  // namespace spillway
