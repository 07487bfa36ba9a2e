#include "engine/experts/disk/partial_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <string>
#include <thread>

#include "base/sizes.h"

namespace spillway {
namespace {

std::filesystem::path PartialPathOf(std::filesystem::path target) { return target += ".partial"; }

}  // namespace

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

  const std::filesystem::path path = PartialPathOf(target);
  std::filesystem::file_time_type last_write;
  Clock::time_point deadline = Clock::now() + options.patience;
  for (bool told = false; Clock::now() <= deadline;) {
    UncachedFile file;
    error = file.Open(path, O_RDWR | O_CREAT | O_NOFOLLOW);
    if (!error) error = file.TryLock();
    // The last holder may have renamed or removed the file just before it let go.
    if (!error && file.IsAt(path)) return std::make_unique<PartialFile>(target, std::move(file));
    if (!error) continue;
    if (error != std::errc::operation_would_block) return ExpertWriteError(target, error);

    if (!std::exchange(told, true)) {
      options.tell_user(fmt::format("waiting for another process to write {}", target.string()));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const auto written = std::filesystem::last_write_time(path, error);
    if (std::exchange(last_write, written) != written) deadline = Clock::now() + options.patience;
  }
  return absl::DeadlineExceededError(fmt::format(
      "another process holds {} but is not writing it; stop it, or choose another --expert-folder",
      path.string()));
}

PartialFile::PartialFile(const std::filesystem::path& target, UncachedFile locked)
    : target_(target), path_(PartialPathOf(target)), file_(std::move(locked)) {}

PartialFile::~PartialFile() {
  if (file_.IsAt(path_)) unlink(path_.c_str());
}

absl::Status PartialFile::Reserve(size_t bytes) const {
  if (unlink(target_.c_str()) != 0 && errno != ENOENT) {
    return ExpertWriteError(target_, {errno, std::generic_category()});
  }
  std::error_code error = file_.Resize(0);
  if (error) return ExpertWriteError(target_, error);
  const std::filesystem::path folder = target_.parent_path();
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  // Some file systems report no size at all.
  if (!error && space.capacity > 0 && space.available < bytes) {
    return absl::ResourceExhaustedError(fmt::format(
        "the experts need {} in {}, which has {} free; choose another --expert-folder, or raise "
        "--host-memory",
        FormatBytes(bytes), folder.string(), FormatBytes(space.available)));
  }
  error = file_.Resize(bytes);
  return error ? ExpertWriteError(target_, error) : absl::OkStatus();
}

absl::StatusOr<UncachedFile> PartialFile::Publish() {
  std::error_code error = file_.Sync();
  // If someone deleted this file, its name may by now be another writer's.
  if (!error && !file_.IsAt(path_)) {
    error = std::make_error_code(std::errc::no_such_file_or_directory);
  }
  if (!error) std::filesystem::rename(path_, target_, error);
  if (error) return ExpertWriteError(target_, error);
  file_.LockShared();
  return std::move(file_);
}

}  // namespace spillway
