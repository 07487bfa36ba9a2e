#include "engine/experts/disk/uncached_io.h"

#include <fcntl.h>

#include <cerrno>

namespace spillway {
namespace {

bool BypassesPageCache(const File& file) {
  return (fcntl(file.descriptor(), F_GETFL) & O_DIRECT) != 0;
}

// Some file systems accept O_DIRECT and then refuse the transfer.
template <typename Transfer>
std::error_code TransferWithFallback(const File& file, Transfer transfer) {
  const std::error_code error = transfer();
  if (error != std::errc::invalid_argument && error != std::errc::bad_address) return error;
  fcntl(file.descriptor(), F_SETFL, 0);
  return transfer();
}

}  // namespace

std::error_code OpenUncached(const std::filesystem::path& path, int flags, File& file) {
  if (const std::error_code error = file.OpenRegular(path, flags, 0644)) return error;
  if (fcntl(file.descriptor(), F_SETFL, O_DIRECT) != 0) fcntl(file.descriptor(), F_SETFL, 0);
  posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_RANDOM);
  return {};
}

std::error_code ReadUncached(const File& file, size_t offset, std::span<std::byte> target) {
  const std::error_code error =
      TransferWithFallback(file, [&] { return file.Read(offset, target.data(), target.size()); });
  if (!BypassesPageCache(file)) {
    posix_fadvise(file.descriptor(), offset, target.size(), POSIX_FADV_DONTNEED);
  }
  return error;
}

std::error_code WriteUncached(const File& file, size_t offset, std::span<const std::byte> source) {
  const std::error_code error =
      TransferWithFallback(file, [&] { return file.Write(offset, source.data(), source.size()); });
  if (error || BypassesPageCache(file)) return error;
  // Only pages that have been written back can be dropped.
  constexpr int kWriteAndWait =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  if (sync_file_range(file.descriptor(), offset, source.size(), kWriteAndWait) != 0 &&
      (errno == EIO || errno == ENOSPC)) {
    return LastSystemError();
  }
  posix_fadvise(file.descriptor(), offset, source.size(), POSIX_FADV_DONTNEED);
  return {};
}

}  // namespace spillway
