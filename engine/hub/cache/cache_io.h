#pragma once

// The file operations that keep the cache sound when processes race or die.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace spillway {

// The message for a failed write, with the remedy that suits `error_number`.
absl::Status CacheWriteError(const std::filesystem::path& path, int error_number);

// An open file in the cache. Closing it, or the death of the process, releases its lock.
class CacheFile {
 public:
  // Opens for reading and appending, creating the file and its folders if need be.
  static absl::StatusOr<CacheFile> Open(const std::filesystem::path& path);

  CacheFile(CacheFile&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  CacheFile& operator=(CacheFile&&) = delete;
  ~CacheFile();

  // Takes the flock() that huggingface_hub takes. False means open it anew and try again.
  [[nodiscard]] bool TryLock() const;
  // Reads on from the last read, into the whole of `buffer` or less. Empty at the end.
  [[nodiscard]] std::string_view Read(std::string& buffer) const;
  absl::Status Append(std::string_view bytes) const;
  absl::Status Clear() const;
  // Flushes first, so that a crash cannot leave `target` with part of the content.
  absl::Status MoveTo(const std::filesystem::path& target) const;
  void Remove() const;

 private:
  CacheFile(std::filesystem::path path, int descriptor)
      : path_(std::move(path)), descriptor_(descriptor) {}

  std::filesystem::path path_;
  int descriptor_;
};

// Nothing if the file is unreadable, or too large to be a config, an index or a record.
std::optional<std::string> ReadSmallCacheFile(const std::filesystem::path& path);

// Readers see the old content or the new. Needs no write access if they are the same.
absl::Status ReplaceCacheFile(const std::filesystem::path& path, std::string_view content);

}  // namespace spillway
