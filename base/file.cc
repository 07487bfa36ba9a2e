#include "base/file.h"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <tuple>

namespace spillway {
namespace {

std::error_code ErrorOfCall(int result) {
  return result < 0 ? LastSystemError() : std::error_code();
}

// `transfer` is given the number of bytes that have been moved so far.
template <typename Transfer>
std::error_code TransferAll(size_t bytes, Transfer transfer) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = TEMP_FAILURE_RETRY(transfer(done));
    if (count < 0) return LastSystemError();
    if (count == 0) return std::make_error_code(kEndOfFile);
    done += count;
  }
  return {};
}

}  // namespace

std::error_code LastSystemError() { return {errno, std::generic_category()}; }

bool IsDiskFull(std::error_code error) {
  return error.value() == ENOSPC || error.value() == EDQUOT;
}

File& File::operator=(File&& other) noexcept {
  std::ignore = Close();
  path_ = std::move(other.path_);
  descriptor_ = std::exchange(other.descriptor_, -1);
  return *this;
}

File::~File() { std::ignore = Close(); }

std::error_code File::Open(const std::filesystem::path& path, int flags, mode_t mode) {
  std::ignore = Close();
  path_ = path;
  descriptor_ = TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC, mode));
  return ErrorOfCall(descriptor_);
}

std::error_code File::OpenRegular(const std::filesystem::path& path, int flags, mode_t mode) {
  struct stat status = {};
  std::error_code error = Open(path, flags | O_NONBLOCK, mode);
  if (!error) error = Stat(status);
  if (!error && !S_ISREG(status.st_mode)) error = std::make_error_code(kNotRegularFile);
  if (error) std::ignore = Close();
  return error;
}

std::error_code File::Close() {
  return is_open() ? ErrorOfCall(close(std::exchange(descriptor_, -1))) : std::error_code();
}

std::error_code File::Read(size_t offset, void* target, size_t bytes) const {
  return TransferAll(bytes, [&](size_t done) {
    return pread(descriptor_, static_cast<char*>(target) + done, bytes - done, offset + done);
  });
}

std::error_code File::Write(size_t offset, const void* source, size_t bytes) const {
  return TransferAll(bytes, [&](size_t done) {
    return pwrite(descriptor_, static_cast<const char*>(source) + done, bytes - done,
                  offset + done);
  });
}

std::error_code File::Resize(size_t bytes) const {
  return ErrorOfCall(TEMP_FAILURE_RETRY(ftruncate(descriptor_, bytes)));
}

std::error_code File::Sync() const { return ErrorOfCall(TEMP_FAILURE_RETRY(fsync(descriptor_))); }

std::error_code File::Stat(struct stat& status) const {
  return ErrorOfCall(fstat(descriptor_, &status));
}

size_t File::size() const {
  struct stat status = {};
  return Stat(status) ? 0 : status.st_size;
}

bool File::IsAtItsPath() const {
  struct stat opened = {};
  struct stat named = {};
  return !Stat(opened) && stat(path_.c_str(), &named) == 0 && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

std::error_code File::TryLock() const {
  if (TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_EX | LOCK_NB)) != 0) return LastSystemError();
  return IsAtItsPath() ? std::error_code()
                       : std::make_error_code(std::errc::no_such_file_or_directory);
}

void File::LockShared() const { TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_SH)); }

std::error_code File::SyncAndRename(const std::filesystem::path& target) {
  if (const std::error_code error = Sync()) return error;
  // If someone removed this file, its name may belong to another writer's unfinished one.
  if (!IsAtItsPath()) return std::make_error_code(std::errc::no_such_file_or_directory);
  if (std::rename(path_.c_str(), target.c_str()) != 0) return LastSystemError();
  path_ = target;
  return {};
}

void File::Remove() const {
  if (IsAtItsPath()) unlink(path_.c_str());
}

std::error_code ReadFile(const std::filesystem::path& path, size_t max_bytes,
                         std::string& content) {
  File file;
  struct stat status = {};
  std::error_code failure = file.OpenRegular(path, O_RDONLY);
  // A file server holds a lease on the file, which a blocking open waits for.
  if (failure == std::errc::operation_would_block) failure = file.Open(path, O_RDONLY);
  if (failure) return failure;
  if (const std::error_code error = file.Stat(status)) return error;
  if (std::cmp_greater(status.st_size, max_bytes)) {
    return std::make_error_code(std::errc::file_too_large);
  }
  content.resize(status.st_size);
  return file.Read(0, content.data(), content.size());
}

std::error_code WriteNewFile(const std::filesystem::path& path, std::string_view content) {
  return WriteNewFile(
      path, [&](const File& file) { return file.Write(0, content.data(), content.size()); });
}

std::error_code WriteNewFile(const std::filesystem::path& path,
                             absl::FunctionRef<std::error_code(const File&)> write) {
  File file;
  if (const std::error_code error = file.Open(path, O_WRONLY | O_CREAT | O_EXCL)) return error;
  std::error_code error = write(file);
  if (!error) error = file.Close();
  if (error) unlink(path.c_str());
  return error;
}

bool EntryExists(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(path, error));
}

std::vector<std::filesystem::path> ListFolder(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

std::optional<size_t> FreeDiskBytes(const std::filesystem::path& folder) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  if (error || space.capacity == 0) return std::nullopt;
  return space.available;
}

}  // namespace spillway
