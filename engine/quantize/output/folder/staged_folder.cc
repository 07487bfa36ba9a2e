#include "engine/quantize/output/folder/staged_folder.h"

#include <cstdio>
#include <tuple>

#include "base/file.h"
#include "base/sizes.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/quantize/output/output_file.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

std::error_code SyncEntry(const fs::path& path) {
  File file;
  if (const std::error_code error = file.Open(path, O_RDONLY)) return error;
  const std::error_code error = file.Sync();
  // Some file systems cannot sync a folder.
  return error == std::errc::invalid_argument ? std::error_code() : error;
}

std::error_code SyncTree(const fs::path& path) {
  for (const fs::path& entry : ListFolder(path)) {
    if (const std::error_code error = SyncTree(entry)) return error;
  }
  return SyncEntry(path);
}

// Moves config.json into place, after which the folder loads as a model.
std::error_code ReleaseConfig(const fs::path& folder) {
  const fs::path held = folder / kUnverifiedFolder;
  std::error_code error;
  if (EntryExists(held)) fs::rename(held / "config.json", folder / "config.json", error);
  if (!error) fs::remove(held, error);
  return error ? error : SyncEntry(folder);
}

}  // namespace

absl::StatusOr<std::unique_ptr<StagedFolder>> StagedFolder::Create(
    const OutputTarget& target, size_t bytes, std::span<const fs::path> sources) {
  SPILLWAY_ASSIGN_OR_RETURN(const TargetFolder found, ExamineTarget(target, sources));
  RemoveAbandonedWork(found.path, sources);
  RemoveAbandonedWork(found.path.parent_path(), sources);
  const fs::path parent = found.in_place ? found.path : found.path.parent_path();
  SPILLWAY_ASSIGN_OR_RETURN(std::unique_ptr<WorkFolder> work, WorkFolder::Make(parent));
  if (const std::optional<size_t> free = FreeDiskBytes(parent); free && *free < bytes) {
    return absl::ResourceExhaustedError(fmt::format(
        "the result needs {}, but {} has {} free; free some space or choose another --out",
        FormatBytes(bytes), parent.string(), FormatBytes(*free)));
  }
  std::unique_ptr<StagedFolder> staged(new StagedFolder);
  staged->target_ = target;
  staged->found_ = found;
  staged->sources_.assign(sources.begin(), sources.end());
  staged->path_ = work->path() / "model";
  staged->work_ = std::move(work);
  std::error_code error;
  fs::create_directory(staged->path(), error);
  if (error) return CannotWrite(parent, error);
  return staged;
}

absl::Status StagedFolder::Commit() {
  if (const std::error_code error = SyncTree(path_)) return CannotWrite(target_.folder, error);
  const absl::StatusOr<TargetFolder> now = ExamineTarget({found_.path, found_.occupied}, sources_);
  if (!now.ok() || now->path != found_.path || (now->occupied && now->inode != found_.inode)) {
    return KeepAside("changed during the work");
  }
  if (const std::error_code error = Publish(*now)) {
    return KeepAside(fmt::format("cannot be replaced ({})", error.message()));
  }
  work_.reset();
  return absl::OkStatus();
}

std::error_code StagedFolder::Publish(const TargetFolder& now) {
  if (now.in_place || now.occupied) return MoveContentsIn();
  if (const std::error_code error = ReleaseConfig(path_)) return error;
  std::error_code ignored;
  if (now.inode != 0) {
    fs::permissions(path_, fs::status(now.path, ignored).permissions(), ignored);
  }
  // A plain rename replaces nothing but an empty folder.
  if (std::rename(path_.c_str(), now.path.c_str()) == 0) {
    std::ignore = SyncEntry(now.path.parent_path());
    return {};
  }
  const std::error_code error = LastSystemError();
  return now.inode != 0 && ContentsOfTarget(now.path).empty() ? MoveContentsIn() : error;
}

// This is for a target that is not empty, or that cannot be replaced by a rename.
std::error_code StagedFolder::MoveContentsIn() {
  if (const std::error_code error = ReleaseConfig(path_)) return error;
  const std::error_code error = ReplaceModelFiles(path_, found_.path, work_->path() / "old");
  std::ignore = SyncEntry(found_.path);
  return error;
}

// The result has been verified and may have taken hours, so it is kept under another name.
absl::Status StagedFolder::KeepAside(std::string_view problem) {
  const fs::path aside = work_->path().parent_path() / ("quantized-" + work_->tag());
  std::error_code error = ReleaseConfig(path_);
  if (!error) fs::rename(path_, aside, error);
  if (error) return CannotWrite(target_.folder, error);
  return InvalidArgument("{} {}, and was left alone; move the result from {}",
                         target_.folder.string(), problem, aside.string());
}

}  // namespace spillway
