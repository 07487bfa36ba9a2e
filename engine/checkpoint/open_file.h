#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"

namespace spillway {

// Text that differs once a file has been written or replaced, even if its size and modification
// time were kept.
std::string FileStamp(const struct stat& facts);

// A regular file, open for reading. Its size and stamp are those at opening. For any thread.
class OpenFile {
 public:
  static absl::StatusOr<std::shared_ptr<const OpenFile>> Open(const std::filesystem::path& path);

  ~OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] size_t size() const { return static_cast<size_t>(opened_.st_size); }
  [[nodiscard]] std::string stamp() const { return FileStamp(opened_); }

  // Fails if the file has changed since it was opened.
  absl::Status Read(size_t offset, size_t bytes, void* target) const;
  // Null if the file is empty. The mapping does not keep the file open. What is read through it
  // can be trusted only once CheckUnchanged has passed afterwards.
  [[nodiscard]] absl::StatusOr<std::shared_ptr<const std::byte>> Map() const;
  // Fails if the file has been cut, written or replaced, or if its mapping could not be read.
  [[nodiscard]] absl::Status CheckUnchanged() const;

 private:
  explicit OpenFile(std::filesystem::path path) : path_(std::move(path)) {}

  [[nodiscard]] bool WasRewritten(const struct stat& now) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  struct stat opened_ = {};
  std::shared_ptr<std::atomic<bool>> mapping_failed_ = std::make_shared<std::atomic<bool>>();
};

using OpenFiles = std::vector<std::shared_ptr<const OpenFile>>;

// A change explains any other failure of the work that read the files, so check this first.
absl::Status CheckUnchanged(const OpenFiles& files);

}  // namespace spillway
