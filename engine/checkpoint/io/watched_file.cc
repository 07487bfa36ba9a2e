#include "engine/checkpoint/io/watched_file.h"

#include <system_error>
#include <tuple>

namespace spillway {
namespace {

absl::Status UnreadableFile(const std::filesystem::path& path, std::error_code error) {
  if (error == std::errc::no_such_file_or_directory) {
    return absl::NotFoundError(fmt::format("{} is missing; download it again", path.string()));
  }
  return InvalidArgument("cannot read {}: {}", path.string(), error.message());
}

absl::Status CutShort(const std::filesystem::path& path) {
  return InvalidArgument("{} was cut short while it was being read; try again once it is whole",
                         path.string());
}

bool SameTime(const timespec& left, const timespec& right) {
  return left.tv_sec == right.tv_sec && left.tv_nsec == right.tv_nsec;
}

}  // namespace

// No program can set the ctime, but some file systems do not keep it, so the mtime counts too.
std::string FileStamp(const struct stat& facts) {
  return fmt::format("{} {}.{} {}.{} {}", facts.st_size, facts.st_mtim.tv_sec,
                     facts.st_mtim.tv_nsec, facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec,
                     facts.st_ino);
}

absl::StatusOr<std::shared_ptr<const WatchedFile>> WatchedFile::Open(
    const std::filesystem::path& path) {
  std::shared_ptr<WatchedFile> watched(new WatchedFile);
  std::error_code error = watched->file_.OpenRegular(path, O_RDONLY);
  if (error == kNotRegularFile) return InvalidArgument("{} is not a regular file", path.string());
  if (!error) error = watched->file_.Stat(watched->opened_);
  if (error) return UnreadableFile(path, error);
  return watched;
}

absl::Status WatchedFile::Read(size_t offset, size_t bytes, void* target) const {
  const std::error_code error = file_.Read(offset, target, bytes);
  if (error == kEndOfFile) return CutShort(path());
  return error ? UnreadableFile(path(), error) : CheckUnchanged();
}

absl::StatusOr<std::shared_ptr<const std::byte>> WatchedFile::Map() const {
  if (size() == 0) return std::shared_ptr<const std::byte>();
  std::shared_ptr<const std::byte> mapping =
      MapGuarded(file_.descriptor(), size(), mapping_failed_);
  if (mapping == nullptr) return UnreadableFile(path(), LastSystemError());
  return mapping;
}

absl::Status WatchedFile::CheckUnchanged() const {
  struct stat now = {};
  if (const std::error_code error = file_.Stat(now)) return UnreadableFile(path(), error);
  if (now.st_size < opened_.st_size) return CutShort(path());
  if (WasRewritten(now)) {
    return InvalidArgument(
        "{} changed while it was being read; try again once nothing writes it or sets its "
        "attributes",
        path().string());
  }
  if (*mapping_failed_) return UnreadableFile(path(), std::make_error_code(std::errc::io_error));
  return absl::OkStatus();
}

bool WatchedFile::WasRewritten(const struct stat& now) const {
  if (now.st_size != opened_.st_size || !SameTime(now.st_mtim, opened_.st_mtim)) return true;
  if (SameTime(now.st_ctim, opened_.st_ctim)) return false;
  // Only the ctime differs. Either a writer restored the mtime, or something harmless happened: the
  // file was moved, removed, linked, or given another owner or mode.
  struct stat named = {};
  if (stat(path().c_str(), &named) != 0) return false;
  // A replaced file still reads as it did, but the files beside it may belong to the new version.
  if (named.st_ino != now.st_ino) return true;
  return std::tie(now.st_nlink, now.st_mode, now.st_uid, now.st_gid) ==
         std::tie(opened_.st_nlink, opened_.st_mode, opened_.st_uid, opened_.st_gid);
}

absl::Status CheckUnchanged(const WatchedFiles& files) {
  for (const auto& file : files) SPILLWAY_RETURN_IF_ERROR(file->CheckUnchanged());
  return absl::OkStatus();
}

absl::StatusOr<MappedFile> MapFile(const std::filesystem::path& path) {
  MappedFile file;
  SPILLWAY_ASSIGN_OR_RETURN(file.source, WatchedFile::Open(path));
  SPILLWAY_ASSIGN_OR_RETURN(file.data, file.source->Map());
  file.size = file.source->size();
  if (file.text().starts_with(kLfsPointerStart)) {
    return InvalidArgument("{} is a Git LFS pointer, not the file; run `git lfs pull` there",
                           path.string());
  }
  return file;
}

}  // namespace spillway
