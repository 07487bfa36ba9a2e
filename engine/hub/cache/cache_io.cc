#include "engine/hub/cache/cache_io.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <random>
#include <system_error>

#include "base/sizes.h"
#include "base/status.h"

namespace spillway {

absl::Status CacheWriteError(const std::filesystem::path& path, int error_number) {
  const bool full = error_number == ENOSPC || error_number == EDQUOT;
  return {full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kFailedPrecondition,
          fmt::format("cannot write in {} ({}); {}", path.parent_path().string(),
                      std::generic_category().message(error_number),
                      full ? "free some space and run again, or set HF_HOME to a larger disk"
                           : "set HF_HOME to a writable folder")};
}

absl::StatusOr<CacheFile> CacheFile::Open(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (error) return CacheWriteError(path, error.value());
  const int descriptor = open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return CacheWriteError(path, errno);
  return CacheFile(path, descriptor);
}

CacheFile::~CacheFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool CacheFile::TryLock() const {
  // Some network file systems have no locks. Hashes still guard the content there.
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) return errno != EWOULDBLOCK && errno != EINTR;
  // Python's filelock may delete the file as it lets go, and a lock on that excludes nobody.
  struct stat status{};
  return fstat(descriptor_, &status) != 0 || status.st_nlink > 0;
}

std::string_view CacheFile::Read(std::string& buffer) const {
  const ssize_t count = TEMP_FAILURE_RETRY(read(descriptor_, buffer.data(), buffer.size()));
  return {buffer.data(), count < 0 ? 0 : static_cast<size_t>(count)};
}

absl::Status CacheFile::Append(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) return CacheWriteError(path_, errno);
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status CacheFile::Clear() const {
  return ftruncate(descriptor_, 0) == 0 ? absl::OkStatus() : CacheWriteError(path_, errno);
}

absl::Status CacheFile::MoveTo(const std::filesystem::path& target) const {
  if (fdatasync(descriptor_) != 0 || rename(path_.c_str(), target.c_str()) != 0) {
    return CacheWriteError(target, errno);
  }
  return absl::OkStatus();
}

void CacheFile::Remove() const { unlink(path_.c_str()); }

std::optional<std::string> ReadSmallCacheFile(const std::filesystem::path& path) {
  constexpr size_t kLargest = 256 * kMiB;
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error || size > kLargest) return std::nullopt;
  std::string content(size, '\0');
  if (!std::ifstream(path).read(content.data(), static_cast<std::streamsize>(size))) {
    return std::nullopt;
  }
  return content;
}

absl::Status ReplaceCacheFile(const std::filesystem::path& path, std::string_view content) {
  if (ReadSmallCacheFile(path) == content) return absl::OkStatus();
  // Process ids repeat across containers that share a cache.
  const std::string name = fmt::format(".{:08x}.tmp", std::random_device()());
  SPILLWAY_ASSIGN_OR_RETURN(const CacheFile file, CacheFile::Open(path.parent_path() / name));
  absl::Status status = file.Append(content);
  if (status.ok()) status = file.MoveTo(path);
  if (!status.ok()) file.Remove();
  return status;
}

}  // namespace spillway
