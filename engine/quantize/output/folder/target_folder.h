#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "engine/quantize/output/folder/staged_folder.h"

namespace spillway {

// A target that may be written.
struct TargetFolder {
  std::filesystem::path path;  // absolute, and through no link
  // It exists and cannot be renamed, or should not be: a mount point, the working directory, or
  // one whose parent is read-only. The work is then done inside it.
  bool stays = false;
  bool occupied = false;  // by a model that may be replaced
  uint64_t inode = 0;     // if it exists
};

absl::StatusOr<TargetFolder> ExamineTarget(const OutputTarget& target,
                                           std::span<const std::filesystem::path> sources);

// Without work folders, and what a new file system starts with.
std::vector<std::filesystem::path> ContentsOfTarget(const std::filesystem::path& folder);

}  // namespace spillway
