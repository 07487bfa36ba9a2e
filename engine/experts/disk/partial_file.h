#pragma once

#include <filesystem>
#include <memory>
#include <utility>

#include "base/file.h"
#include "base/status.h"
#include "engine/experts/expert_options.h"

namespace spillway {

absl::Status ExpertWriteError(const std::filesystem::path& path, std::error_code error);

// An expert file that is being written. It is locked, has a temporary name, and is removed unless
// it is published.
class PartialFile {
 public:
  // Waits for another process that holds the lock, for as long as that process keeps writing.
  static absl::StatusOr<std::unique_ptr<PartialFile>> Lock(const std::filesystem::path& target,
                                                           const ExpertOptions& options);
  PartialFile(std::filesystem::path target, File locked)
      : target_(std::move(target)), file_(std::move(locked)) {}
  ~PartialFile() { file_.Remove(); }

  [[nodiscard]] const File& file() const { return file_; }

  // Removes whatever lies at the target, checks for space and sets the size.
  absl::Status Reserve(size_t bytes) const;
  // Syncs the file and gives it the target's name. The result keeps a shared lock.
  absl::StatusOr<File> Publish();

 private:
  std::filesystem::path target_;
  File file_;
};

}  // namespace spillway
