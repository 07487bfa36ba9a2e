#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "base/status.h"

namespace spillway {

// Text that differs once a file has been written or replaced, even if its size and modification
// time were kept.
std::string FileStamp(const struct stat& facts);

// A regular file, open for reading, that detects whether another program has changed it since it
// was opened. size() and stamp() describe it as it was then. Thread-safe.
class WatchedFile {
 public:
  static absl::StatusOr<std::shared_ptr<const WatchedFile>> Open(const std::filesystem::path& path);

  [[nodiscard]] const std::filesystem::path& path() const { return file_.path(); }
  [[nodiscard]] size_t size() const { return static_cast<size_t>(opened_.st_size); }
  [[nodiscard]] std::string stamp() const { return FileStamp(opened_); }

  // Fails if the file has changed since it was opened.
  absl::Status Read(size_t offset, size_t bytes, void* target) const;
  // Returns null if the file is empty. The mapping does not keep the file open. What is read
  // through it can be trusted only once CheckUnchanged has passed afterwards.
  [[nodiscard]] absl::StatusOr<std::shared_ptr<const std::byte>> Map() const;
  // Fails if the file has been cut, written or replaced, or if its mapping could not be read.
  [[nodiscard]] absl::Status CheckUnchanged() const;

 private:
  WatchedFile() = default;

  [[nodiscard]] bool WasRewritten(const struct stat& now) const;

  File file_;
  struct stat opened_ = {};
  std::shared_ptr<std::atomic<bool>> mapping_failed_ = std::make_shared<std::atomic<bool>>();
};

using WatchedFiles = std::vector<std::shared_ptr<const WatchedFile>>;

// A changed file can cause any other failure of the work that read it, so report this one first.
absl::Status CheckUnchanged(const WatchedFiles& files);

// A whole file, mapped read-only for as long as any pointer that shares `data` lives. Another
// program can change it meanwhile; see WatchedFile::CheckUnchanged.
struct MappedFile {
  std::shared_ptr<const std::byte> data;  // null if the file is empty
  size_t size = 0;
  std::shared_ptr<const WatchedFile> source;

  [[nodiscard]] std::string_view text() const {
    return {reinterpret_cast<const char*>(data.get()), size};
  }
};

inline constexpr std::string_view kLfsPointerStart = "version https://git-lfs";

// Refuses what is not a regular file, and the pointers that Git LFS leaves in place of a file.
absl::StatusOr<MappedFile> MapFile(const std::filesystem::path& path);

// Maps a file read-only. Reading a page that was since cut from the file, or that the disk cannot
// deliver, would end the process with SIGBUS. Here it sets `failed` instead, and the whole mapping
// reads as zeros from then on. Null, with errno set, if the file cannot be mapped.
std::shared_ptr<const std::byte> MapGuarded(int descriptor, size_t bytes,
                                            std::shared_ptr<std::atomic<bool>> failed);

}  // namespace spillway
