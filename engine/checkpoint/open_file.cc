#include "engine/checkpoint/open_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <tuple>

#include "engine/checkpoint/guarded_mapping.h"

namespace spillway {
namespace {

absl::Status UnreadableFile(const std::filesystem::path& path, int error) {
  if (error == ENOENT) {
    return absl::NotFoundError(fmt::format("{} is missing; download it again", path.string()));
  }
  return InvalidArgument("cannot read {}: {}", path.string(),
                         std::generic_category().message(error));
}

absl::Status CutShort(const std::filesystem::path& path) {
  return InvalidArgument("{} was cut short while it was being read; try again once it is whole",
                         path.string());
}

bool SameTime(const timespec& left, const timespec& right) {
  return left.tv_sec == right.tv_sec && left.tv_nsec == right.tv_nsec;
}

}  // namespace

// No program can set the time of the last change, but some file systems do not keep it.
std::string FileStamp(const struct stat& facts) {
  return fmt::format("{} {}.{} {}.{} {}", facts.st_size, facts.st_mtim.tv_sec,
                     facts.st_mtim.tv_nsec, facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec,
                     facts.st_ino);
}

absl::StatusOr<std::shared_ptr<const OpenFile>> OpenFile::Open(const std::filesystem::path& path) {
  std::shared_ptr<OpenFile> file(new OpenFile(path));
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  file->descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file->descriptor_ < 0 || fstat(file->descriptor_, &file->opened_) != 0) {
    return UnreadableFile(path, errno);
  }
  if (!S_ISREG(file->opened_.st_mode)) {
    return InvalidArgument("{} is not a regular file", path.string());
  }
  return file;
}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status OpenFile::Read(size_t offset, size_t bytes, void* target) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, static_cast<std::byte*>(target) + done, bytes - done,
                                static_cast<off_t>(offset + done));
    if (count == 0) return CutShort(path_);
    if (count < 0 && errno != EINTR) return UnreadableFile(path_, errno);
    if (count > 0) done += count;
  }
  return CheckUnchanged();
}

absl::StatusOr<std::shared_ptr<const std::byte>> OpenFile::Map() const {
  if (size() == 0) return std::shared_ptr<const std::byte>();
  std::shared_ptr<const std::byte> mapping = MapGuarded(descriptor_, size(), mapping_failed_);
  if (mapping == nullptr) return UnreadableFile(path_, errno);
  return mapping;
}

absl::Status OpenFile::CheckUnchanged() const {
  struct stat now = {};
  if (fstat(descriptor_, &now) != 0) return UnreadableFile(path_, errno);
  if (now.st_size < opened_.st_size) return CutShort(path_);
  if (WasRewritten(now)) {
    return InvalidArgument(
        "{} changed while it was being read; try again once nothing writes it or sets its "
        "attributes",
        path_.string());
  }
  return *mapping_failed_ ? UnreadableFile(path_, EIO) : absl::OkStatus();
}

bool OpenFile::WasRewritten(const struct stat& now) const {
  if (now.st_size != opened_.st_size || !SameTime(now.st_mtim, opened_.st_mtim)) return true;
  if (SameTime(now.st_ctim, opened_.st_ctim)) return false;
  // Either a writer put the old time back, or something harmless happened: the file was moved,
  // removed, linked, or given another owner or mode.
  struct stat named = {};
  if (stat(path_.c_str(), &named) != 0) return false;
  // A replaced file still reads as it did, but the files beside it may be those of its successor.
  if (named.st_ino != now.st_ino) return true;
  return std::tie(now.st_nlink, now.st_mode, now.st_uid, now.st_gid) ==
         std::tie(opened_.st_nlink, opened_.st_mode, opened_.st_uid, opened_.st_gid);
}

absl::Status CheckUnchanged(const OpenFiles& files) {
  for (const auto& file : files) SPILLWAY_RETURN_IF_ERROR(file->CheckUnchanged());
  return absl::OkStatus();
}

}  // namespace spillway
