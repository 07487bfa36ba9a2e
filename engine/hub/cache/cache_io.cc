#include "engine/hub/cache/cache_io.h"

#include <sys/file.h>

#include <cerrno>
#include <chrono>
#include <random>
#include <thread>

#include "base/sizes.h"
#include "base/status.h"

namespace spillway {

absl::Status CacheWriteError(const std::filesystem::path& path, std::error_code error) {
  const bool full = IsDiskFull(error);
  return {full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kFailedPrecondition,
          fmt::format("cannot write in {} ({}); {}", path.parent_path().string(), error.message(),
                      full ? "free some space and run again, or set HF_HOME to a larger disk"
                           : "set HF_HOME to a writable folder")};
}

absl::StatusOr<File> OpenCacheFile(const std::filesystem::path& path) {
  File file;
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  // Where locks do not work, another process may truncate the file. Appending then leaves a wrong
  // size, which is noticed, and not a hole of zeros.
  if (!error) error = file.Open(path, O_RDWR | O_CREAT | O_APPEND);
  if (error) return CacheWriteError(path, error);
  return file;
}

bool TryLockCacheFile(const File& file) {
  // Python's filelock may delete the file as it unlocks it. Any other error comes from a network
  // file system without locks, where the hashes still guard the content.
  const std::error_code error = file.TryLock();
  return error != kLockedElsewhere && error != std::errc::no_such_file_or_directory;
}

File Hold(const std::filesystem::path& path) {
  File file;
  if (file.Open(path, O_RDONLY | O_NONBLOCK)) return file;
  // IsHeld locks for an instant. Any other reader of a shared cache could do so forever.
  constexpr int kAttempts = 50;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (flock(file.descriptor(), LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return file;
}

bool IsHeld(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_status kind = std::filesystem::status(path, error);
  if (!is_regular_file(kind) && !is_directory(kind)) return false;
  // NFS gives an exclusive lock only on a file that is open for writing.
  for (const int mode : {O_RDONLY, O_RDWR}) {
    File file;
    if (file.Open(path, mode)) break;
    error = file.TryLock();
    if (error != std::errc::bad_file_descriptor) return error == kLockedElsewhere;
  }
  return false;
}

std::optional<std::string> ReadSmallCacheFile(const std::filesystem::path& path) {
  std::string content;
  if (ReadFile(path, 256 * kMiB, content)) return std::nullopt;
  return content;
}

absl::Status ReplaceCacheFile(const std::filesystem::path& path, std::string_view content) {
  if (ReadSmallCacheFile(path) == content) return absl::OkStatus();
  // The name is random, since process ids repeat across containers that share a cache.
  const std::string name = fmt::format(".{:08x}.tmp", std::random_device()());
  SPILLWAY_ASSIGN_OR_RETURN(File file, OpenCacheFile(path.parent_path() / name));
  std::error_code error = file.Write(0, content.data(), content.size());
  if (!error) error = file.SyncAndRename(path);
  if (!error) return absl::OkStatus();
  file.Remove();
  return CacheWriteError(path, error);
}

}  // namespace spillway
