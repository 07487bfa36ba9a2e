#include "engine/experts/disk/partial_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <string>
#include <thread>

#include "base/sizes.h"
#include "engine/experts/disk/uncached_io.h"

namespace spillway {

absl::Status ExpertWriteError(const std::filesystem::path& path, std::error_code error) {
  return absl::FailedPreconditionError(
      fmt::format("cannot write {}: {}; choose another --expert-folder, or raise --host-memory",
                  path.string(), error.message()));
}

absl::StatusOr<std::unique_ptr<PartialFile>> PartialFile::Lock(const std::filesystem::path& target,
                                                               const ExpertOptions& options) {
  using Clock = std::chrono::steady_clock;
  std::error_code error;
  std::filesystem::create_directories(target.parent_path(), error);
  if (error) return ExpertWriteError(target, error);

  const std::filesystem::path path = target.string() + ".partial";
  std::filesystem::file_time_type last_write;
  Clock::time_point deadline = Clock::now() + options.stall_timeout;
  for (bool told = false; Clock::now() <= deadline;) {
    File file;
    error = OpenUncached(path, O_RDWR | O_CREAT | O_NOFOLLOW, file);
    if (error && error != kLockedElsewhere) return ExpertWriteError(target, error);
    if (!error) error = file.TryLock();
    if (!error) return std::make_unique<PartialFile>(target, std::move(file));
    // The last holder may have renamed or removed the file just before it unlocked it.
    if (error == std::errc::no_such_file_or_directory) continue;
    if (error != kLockedElsewhere) return ExpertWriteError(target, error);

    if (!std::exchange(told, true)) {
      options.tell_user(fmt::format("waiting for another process to write {}", target.string()));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const auto written = std::filesystem::last_write_time(path, error);
    if (std::exchange(last_write, written) != written)
      deadline = Clock::now() + options.stall_timeout;
  }
  return absl::DeadlineExceededError(fmt::format(
      "another process holds {} but is not writing it; stop it, or choose another --expert-folder",
      path.string()));
}

absl::Status PartialFile::Reserve(size_t bytes) const {
  if (unlink(target_.c_str()) != 0 && errno != ENOENT) {
    return ExpertWriteError(target_, LastSystemError());
  }
  std::error_code error = file_.Resize(0);
  if (error) return ExpertWriteError(target_, error);
  const std::filesystem::path folder = target_.parent_path();
  if (const std::optional<size_t> free = FreeDiskBytes(folder); free && *free < bytes) {
    return absl::ResourceExhaustedError(fmt::format(
        "the experts need {} in {}, which has {} free; choose another --expert-folder, or raise "
        "--host-memory",
        FormatBytes(bytes), folder.string(), FormatBytes(*free)));
  }
  // Reserving the blocks, where that is supported, finds a full disk early and limits
  // fragmentation.
  if (fallocate(file_.descriptor(), 0, 0, bytes) != 0 && errno == ENOSPC) {
    return ExpertWriteError(target_, LastSystemError());
  }
  error = file_.Resize(bytes);
  return error ? ExpertWriteError(target_, error) : absl::OkStatus();
}

absl::StatusOr<File> PartialFile::Publish() {
  if (const std::error_code error = file_.SyncAndRename(target_)) {
    return ExpertWriteError(target_, error);
  }
  file_.LockShared();
  return std::move(file_);
}

}  // namespace spillway
