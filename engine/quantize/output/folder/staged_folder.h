#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "base/status.h"

namespace spillway {

// A hidden folder beside the target, which becomes the target or is removed. What a killed process
// left is removed by the next that stages a target in the same folder.
class StagedFolder {
 public:
  virtual ~StagedFolder() = default;

  [[nodiscard]] virtual const std::filesystem::path& path() const = 0;
  // Puts the files on the disk, moves config.json out of kUnverifiedFolder, and renames the
  // folder. Where a model is replaced, only its files go, and the new ones move in beside the rest.
  // If the target was taken meanwhile, the error says where the result is instead.
  virtual absl::Status Commit() = 0;
};

struct OutputTarget {
  std::filesystem::path folder;
  bool overwrite = false;
};

// Refuses a target that is in the way, that cannot be written, or that holds any of `sources`.
// Makes nothing.
absl::Status CheckTarget(const OutputTarget& target,
                         std::span<const std::filesystem::path> sources = {});

// The same, and refuses a disk without room for `bytes`.
absl::StatusOr<std::unique_ptr<StagedFolder>> StageFolder(
    const OutputTarget& target, size_t bytes, std::span<const std::filesystem::path> sources);

}  // namespace spillway
