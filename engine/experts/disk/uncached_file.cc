#include "engine/experts/disk/uncached_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace spillway {
namespace {

std::error_code ErrnoUnless(bool succeeded) {
  return succeeded ? std::error_code() : std::error_code(errno, std::generic_category());
}

bool BypassesPageCache(int descriptor) { return (fcntl(descriptor, F_GETFL) & O_DIRECT) != 0; }

}  // namespace

UncachedFile& UncachedFile::operator=(UncachedFile&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

UncachedFile::~UncachedFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::error_code UncachedFile::Open(const std::filesystem::path& path, int flags) {
  *this = UncachedFile();
  // Without O_NONBLOCK, a pipe of this name would hang the call.
  descriptor_ = open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0644);
  struct stat status{};
  if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) return ErrnoUnless(false);
  if (!S_ISREG(status.st_mode)) return std::make_error_code(std::errc::invalid_argument);
  if (fcntl(descriptor_, F_SETFL, O_DIRECT) != 0) fcntl(descriptor_, F_SETFL, 0);
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
  return {};
}

template <typename Call>
std::error_code UncachedFile::MoveAll(size_t bytes, Call move_from) const {
  bool retried = false;
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = TEMP_FAILURE_RETRY(move_from(done));
    if (count > 0) {
      done += count;
    } else if (count == 0) {
      return std::make_error_code(std::errc::no_message_available);
    } else if ((errno == EINVAL || errno == EFAULT) && !std::exchange(retried, true)) {
      // Some file systems accept O_DIRECT and then refuse the transfer.
      fcntl(descriptor_, F_SETFL, 0);
    } else {
      return ErrnoUnless(false);
    }
  }
  return {};
}

std::error_code UncachedFile::Read(size_t offset, std::span<std::byte> target) const {
  const std::error_code error = MoveAll(target.size(), [&](size_t done) {
    return pread(descriptor_, target.data() + done, target.size() - done, offset + done);
  });
  if (!BypassesPageCache(descriptor_)) {
    posix_fadvise(descriptor_, offset, target.size(), POSIX_FADV_DONTNEED);
  }
  return error;
}

std::error_code UncachedFile::Write(size_t offset, std::span<const std::byte> source) const {
  const std::error_code error = MoveAll(source.size(), [&](size_t done) {
    return pwrite(descriptor_, source.data() + done, source.size() - done, offset + done);
  });
  if (error || BypassesPageCache(descriptor_)) return error;
  // Only clean pages can be dropped.
  constexpr int kWriteAndWait =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  if (sync_file_range(descriptor_, offset, source.size(), kWriteAndWait) != 0 &&
      (errno == EIO || errno == ENOSPC)) {
    return ErrnoUnless(false);
  }
  posix_fadvise(descriptor_, offset, source.size(), POSIX_FADV_DONTNEED);
  return {};
}

std::error_code UncachedFile::Resize(size_t bytes) const {
  // Where blocks can be reserved, a full disk shows now and the file lies in few pieces.
  if (bytes > 0 && fallocate(descriptor_, 0, 0, bytes) != 0 && errno == ENOSPC) {
    return ErrnoUnless(false);
  }
  return ErrnoUnless(ftruncate(descriptor_, bytes) == 0);
}

std::error_code UncachedFile::Sync() const { return ErrnoUnless(fsync(descriptor_) == 0); }

std::error_code UncachedFile::TryLock() const {
  return ErrnoUnless(TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_EX | LOCK_NB)) == 0);
}

void UncachedFile::LockShared() const { TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_SH)); }

size_t UncachedFile::size() const {
  struct stat status{};
  return fstat(descriptor_, &status) == 0 ? status.st_size : 0;
}

bool UncachedFile::IsAt(const std::filesystem::path& path) const {
  struct stat ours{};
  struct stat named{};
  return fstat(descriptor_, &ours) == 0 && stat(path.c_str(), &named) == 0 &&
         ours.st_dev == named.st_dev && ours.st_ino == named.st_ino;
}

}  // namespace spillway
