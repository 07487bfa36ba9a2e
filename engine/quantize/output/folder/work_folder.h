#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "engine/quantize/output/descriptor.h"

namespace spillway {

// A hidden folder that is locked while its process lives, and goes with the object.
class WorkFolder {
 public:
  // Also makes `parent` and those above it, which go too if they are then empty.
  static absl::StatusOr<std::unique_ptr<WorkFolder>> Make(const std::filesystem::path& parent);

  WorkFolder() = default;
  ~WorkFolder();
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // What makes its name unique.
  [[nodiscard]] std::string tag() const;

 private:
  std::filesystem::path path_;
  Descriptor lock_;
  std::vector<std::filesystem::path> made_parents_;  // the deepest first
};

bool IsWorkFolder(const std::filesystem::path& path);

// Removes those whose processes have died, unless they hold any of `sources`.
void RemoveAbandonedWork(const std::filesystem::path& parent,
                         std::span<const std::filesystem::path> sources);

// Whether `folder` is or holds what `path` leads to.
bool FolderHolds(const std::filesystem::path& folder, const std::filesystem::path& path);

// Not a link to one.
bool IsRealFolder(const std::filesystem::path& path);
// Empty for anything but a folder that can be listed.
std::vector<std::filesystem::path> EntriesOfFolder(const std::filesystem::path& folder);

}  // namespace spillway
