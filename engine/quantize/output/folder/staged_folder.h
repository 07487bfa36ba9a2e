#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <system_error>
#include <vector>

#include "base/status.h"
#include "engine/quantize/output/folder/target_folder.h"
#include "engine/quantize/output/folder/work_folder.h"

namespace spillway {

// A hidden folder beside the target, which becomes the target or is removed. What a killed process
// left is removed by the next that stages a target in the same folder.
class StagedFolder {
 public:
  // Refuses what CheckTarget refuses, and a disk without room for `bytes`.
  static absl::StatusOr<std::unique_ptr<StagedFolder>> Create(
      const OutputTarget& target, size_t bytes, std::span<const std::filesystem::path> sources);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  // Syncs the files, moves config.json out of kUnverifiedFolder, and renames the folder. If a model
  // is replaced, only its files are removed, and the new ones move in beside the rest. If something
  // else took the target meanwhile, the error says where the result is instead.
  absl::Status Commit();

 private:
  StagedFolder() = default;

  std::error_code Publish(const TargetFolder& now);
  std::error_code MoveContentsIn();
  absl::Status KeepAside(std::string_view problem);

  OutputTarget target_;
  TargetFolder found_;
  std::vector<std::filesystem::path> sources_;
  std::unique_ptr<WorkFolder> work_;
  std::filesystem::path path_;
};

// Moves the contents of `staged` into `target`, and the files of any model that is already there
// into the new folder `old`. The user's other files stay; one whose name is needed gets the suffix
// ".old". After a failure, everything is moved back.
std::error_code ReplaceModelFiles(const std::filesystem::path& staged,
                                  const std::filesystem::path& target,
                                  const std::filesystem::path& old);

}  // namespace spillway
