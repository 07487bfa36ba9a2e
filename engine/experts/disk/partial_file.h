#pragma once

#include <filesystem>
#include <memory>

#include "base/status.h"
#include "engine/experts/disk/uncached_file.h"
#include "engine/experts/expert_options.h"

namespace spillway {

absl::Status ExpertWriteError(const std::filesystem::path& path, std::error_code error);

// An expert file while it is written: locked, under a temporary name, and removed unless it is
// published. One process at a time has it.
class PartialFile {
 public:
  // Waits while another process has it, for as long as that one keeps writing.
  static absl::StatusOr<std::unique_ptr<PartialFile>> Lock(const std::filesystem::path& target,
                                                           const ExpertOptions& options);
  PartialFile(const std::filesystem::path& target, UncachedFile locked);
  ~PartialFile();

  [[nodiscard]] const UncachedFile& file() const { return file_; }

  // Removes whatever lies at the target, checks for space and sets the size.
  absl::Status Reserve(size_t bytes) const;
  // Syncs first, so that a crash cannot leave part of the content under the target's name.
  // The result keeps a shared lock.
  absl::StatusOr<UncachedFile> Publish();

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
  UncachedFile file_;
};

}  // namespace spillway
