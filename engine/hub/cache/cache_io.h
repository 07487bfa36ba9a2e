#pragma once

// The file operations that keep the cache sound when processes race or die.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/status/statusor.h"
#include "base/file.h"

namespace spillway {

// The message for a failed write, with the remedy that suits the error.
absl::Status CacheWriteError(const std::filesystem::path& path, std::error_code error);

// Opens for reading and writing, and creates the file and its folders if they are missing.
absl::StatusOr<File> OpenCacheFile(const std::filesystem::path& path);

// Takes the flock() that huggingface_hub takes. After false, open the file again before retrying.
[[nodiscard]] bool TryLockCacheFile(const File& file);

// Takes a shared flock() on a file or folder, which keeps `spillway rm` from deleting it until the
// result is closed. It needs no write access, and does nothing where it cannot be done.
[[nodiscard]] File Hold(const std::filesystem::path& path);
// Whether anyone has locked the file or folder.
bool IsHeld(const std::filesystem::path& path);

// Nothing if the file is unreadable, or too large to be a config, an index or a record.
std::optional<std::string> ReadSmallCacheFile(const std::filesystem::path& path);

// Replaces the file atomically. It needs no write access if the content is the same.
absl::Status ReplaceCacheFile(const std::filesystem::path& path, std::string_view content);

}  // namespace spillway
