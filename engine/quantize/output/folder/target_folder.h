#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "base/status.h"

namespace spillway {

struct OutputTarget {
  std::filesystem::path folder;
  bool overwrite = false;
};

// Refuses a target that is in the way, that cannot be written, or that holds any of `sources`.
// It changes nothing on the disk.
absl::Status CheckTarget(const OutputTarget& target,
                         std::span<const std::filesystem::path> sources = {});

// What is known about a target that passed CheckTarget.
struct TargetFolder {
  std::filesystem::path path;  // absolute, and through no link
  // The folder exists and must not be renamed: it is a mount point, the working directory, or has a
  // read-only parent. The result is then staged inside it.
  bool in_place = false;
  bool occupied = false;  // by a model that may be replaced
  uint64_t inode = 0;     // if it exists
};

// The same checks as CheckTarget.
absl::StatusOr<TargetFolder> ExamineTarget(const OutputTarget& target,
                                           std::span<const std::filesystem::path> sources);

// The folder's entries, except work folders and lost+found.
std::vector<std::filesystem::path> ContentsOfTarget(const std::filesystem::path& folder);

}  // namespace spillway
