#pragma once

// Files and folders. Failures are system error codes, which each caller turns into a message with
// its own remedy.

#include <fcntl.h>
#include <sys/stat.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"

namespace spillway {

inline constexpr std::errc kEndOfFile = std::errc::no_message_available;
inline constexpr std::errc kNotRegularFile = std::errc::invalid_argument;
inline constexpr std::errc kLockedElsewhere = std::errc::operation_would_block;

// The value of errno.
std::error_code LastSystemError();
bool IsDiskFull(std::error_code error);

// Owns a descriptor. Reads and writes name their offset, so many threads may share one File.
//
// To write a file that other processes may also read or write, open it under a temporary name,
// then call TryLock, Write and SyncAndRename. After a failure, call Remove.
class File {
 public:
  File() = default;
  File(File&& other) noexcept { *this = std::move(other); }
  File& operator=(File&& other) noexcept;
  ~File();

  // `flags` and `mode` are those of open(2). Child processes do not inherit the descriptor.
  [[nodiscard]] std::error_code Open(const std::filesystem::path& path, int flags,
                                     mode_t mode = 0666);
  // Gives kNotRegularFile for a folder, a device or a named pipe, on which Open could hang.
  [[nodiscard]] std::error_code OpenRegular(const std::filesystem::path& path, int flags,
                                            mode_t mode = 0666);
  // A writer must check the result, since some file systems report a full disk only here.
  std::error_code Close();

  [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  // These move all the bytes or fail. Reading beyond the end gives kEndOfFile.
  [[nodiscard]] std::error_code Read(size_t offset, void* target, size_t bytes) const;
  [[nodiscard]] std::error_code Write(size_t offset, const void* source, size_t bytes) const;
  [[nodiscard]] std::error_code Resize(size_t bytes) const;
  [[nodiscard]] std::error_code Sync() const;

  [[nodiscard]] std::error_code Stat(struct stat& status) const;
  // Zero if it cannot be found out.
  [[nodiscard]] size_t size() const;
  // False once another process has removed, renamed or replaced the file.
  [[nodiscard]] bool IsAtItsPath() const;

  // Takes an exclusive flock(2), which lasts until the file is closed or the process dies. Gives
  // kLockedElsewhere if another holds it. Gives no_such_file_or_directory if the last holder
  // removed or renamed the file, since a lock on that excludes nobody: open the path again. Any
  // other error means that the file system has no locks.
  [[nodiscard]] std::error_code TryLock() const;
  // Replaces this file's own exclusive lock, or waits for another's to end.
  void LockShared() const;

  // Syncs first, so that a crash cannot leave part of the content at `target`.
  [[nodiscard]] std::error_code SyncAndRename(const std::filesystem::path& target);
  // Does nothing if the path has come to name another file.
  void Remove() const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
};

// Reads all of a regular file. Gives file_too_large if it has more than `max_bytes`.
[[nodiscard]] std::error_code ReadFile(const std::filesystem::path& path, size_t max_bytes,
                                       std::string& content);

// Fails if the file exists. A failed write leaves no file behind.
[[nodiscard]] std::error_code WriteNewFile(const std::filesystem::path& path,
                                           std::string_view content);
// The same for content that is not all in memory.
[[nodiscard]] std::error_code WriteNewFile(const std::filesystem::path& path,
                                           absl::FunctionRef<std::error_code(const File&)> write);

// Also true for a dangling link, which stands for a file that went missing.
bool EntryExists(const std::filesystem::path& path);

// In no particular order. Empty for anything but a folder that can be listed.
std::vector<std::filesystem::path> ListFolder(const std::filesystem::path& folder);

// Nothing if the file system does not say, as some FUSE ones do not.
std::optional<size_t> FreeDiskBytes(const std::filesystem::path& folder);

}  // namespace spillway
