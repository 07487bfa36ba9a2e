#include "engine/quantize/output/folder/staged_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <tuple>

#include "base/sizes.h"
#include "engine/checkpoint/mapped_file.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/quantize/output/companion_files.h"
#include "engine/quantize/output/folder/earlier_model.h"
#include "engine/quantize/output/folder/target_folder.h"
#include "engine/quantize/output/folder/work_folder.h"

namespace spillway {
namespace {

bool HaveSameBytes(const std::filesystem::path& first, const std::filesystem::path& second) {
  using Bytes = std::istreambuf_iterator<char>;
  std::ifstream left(first, std::ios::binary);
  std::ifstream right(second, std::ios::binary);
  return left && right && std::filesystem::is_regular_file(second) &&
         std::equal(Bytes(left), Bytes(), Bytes(right), Bytes());
}

std::filesystem::path UnusedOldName(std::filesystem::path file) {
  while (IsListed(file)) file += ".old";
  return file;
}

namespace fs = std::filesystem;

std::error_code SyncEntry(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const bool synced = file.is_open() && (fsync(file.get()) == 0 || errno == EINVAL);
  return synced ? std::error_code() : LastSystemError();
}

std::error_code SyncTree(const fs::path& path) {
  for (const fs::path& entry : EntriesOfFolder(path)) {
    if (const std::error_code error = SyncTree(entry)) return error;
  }
  return SyncEntry(path);
}

// Makes the folder a model.
std::error_code ReleaseConfig(const fs::path& folder) {
  const fs::path held = folder / kUnverifiedFolder;
  std::error_code error;
  if (IsListed(held)) fs::rename(held / "config.json", folder / "config.json", error);
  if (!error) fs::remove(held, error);
  return error ? error : SyncEntry(folder);
}

using Renames = std::vector<std::pair<fs::path, fs::path>>;

// Moves what `source` holds into `target`. Folders of one name are merged.
void AddMovesInto(const fs::path& source, const fs::path& target, Renames& renames) {
  for (const fs::path& entry : EntriesOfFolder(source)) {
    const fs::path place = target / entry.filename();
    if (IsRealFolder(entry) && IsRealFolder(place)) {
      AddMovesInto(entry, place, renames);
    } else {
      renames.emplace_back(entry, place);
    }
  }
}

// All of the renames, or none.
std::error_code RenameAll(const Renames& renames) {
  std::error_code error;
  for (size_t done = 0; done < renames.size(); ++done) {
    fs::rename(renames[done].first, renames[done].second, error);
    if (!error) continue;
    while (done-- > 0) std::rename(renames[done].second.c_str(), renames[done].first.c_str());
    break;
  }
  return error;
}

class FolderInWaiting final : public StagedFolder {
 public:
  FolderInWaiting(OutputTarget target, TargetFolder found, std::span<const fs::path> sources,
                  std::unique_ptr<WorkFolder> work)
      : target_(std::move(target)),
        found_(std::move(found)),
        sources_(sources.begin(), sources.end()),
        work_(std::move(work)),
        path_(work_->path() / "model") {}

  [[nodiscard]] const fs::path& path() const override { return path_; }

  absl::Status Commit() override {
    if (const std::error_code error = SyncTree(path_)) return CannotWrite(target_.folder, error);
    const absl::StatusOr<TargetFolder> now =
        ExamineTarget({found_.path, found_.occupied}, sources_);
    if (!now.ok() || now->path != found_.path || (now->occupied && now->inode != found_.inode)) {
      return KeepAside("changed during the work");
    }
    if (const std::error_code error = Publish(*now)) {
      return KeepAside(fmt::format("cannot be replaced ({})", error.message()));
    }
    work_.reset();
    return absl::OkStatus();
  }

 private:
  std::error_code Publish(const TargetFolder& now) {
    if (now.stays || now.occupied) return MoveContentsIn();
    if (const std::error_code error = ReleaseConfig(path_)) return error;
    std::error_code ignored;
    if (now.inode != 0)
      fs::permissions(path_, fs::status(now.path, ignored).permissions(), ignored);
    // A plain rename replaces nothing but an empty folder.
    if (std::rename(path_.c_str(), now.path.c_str()) == 0) {
      std::ignore = SyncEntry(now.path.parent_path());
      return {};
    }
    const std::error_code error = LastSystemError();
    return now.inode != 0 && ContentsOfTarget(now.path).empty() ? MoveContentsIn() : error;
  }

  // The target is no model from the first step to the last: the old config.json leaves first, and
  // the new one comes last.
  [[nodiscard]] Renames PlanReplacement(const fs::path& old) const {
    Renames arriving;
    AddMovesInto(path_, found_.path, arriving);
    std::ranges::partition(
        arriving, [](const auto& rename) { return rename.first.filename() != "config.json"; });
    std::vector<fs::path> leaving = FilesOfEarlierModel(found_.path);
    Renames renames;
    // Such as a licence, which the user may have edited. Even a plain copy is only moved aside, so
    // that a failure can bring it back.
    for (const auto& [source, place] : arriving) {
      if (!IsListed(place) || IsRealFolder(place) || std::ranges::count(leaving, place) > 0)
        continue;
      if (HaveSameBytes(source, place)) {
        leaving.push_back(place);
      } else {
        renames.emplace_back(place, UnusedOldName(place));
      }
    }
    std::ranges::partition(leaving,
                           [](const fs::path& file) { return file.filename() == "config.json"; });
    for (const fs::path& file : leaving) {
      renames.emplace_back(file, old / std::to_string(renames.size()));
    }
    renames.insert(renames.end(), arriving.begin(), arriving.end());
    return renames;
  }

  // For a target that holds anything, or that cannot be renamed.
  std::error_code MoveContentsIn() {
    const fs::path old = work_->path() / "old";
    const fs::path marker = found_.path / kUnverifiedFolder;
    if (const std::error_code error = ReleaseConfig(path_)) return error;
    const Renames renames = PlanReplacement(old);
    std::error_code error;
    fs::create_directory(old, error);
    // With the marker, what a kill leaves is refused by the loader and may be overwritten.
    const bool marked = !error && fs::create_directory(marker, error);
    if (!error) error = RenameAll(renames);
    std::error_code ignored;
    if (!error || marked) fs::remove_all(marker, ignored);
    if (!error) rmdir((found_.path / kMoreTemplates).c_str());  // if nothing is left in it
    std::ignore = SyncEntry(found_.path);
    return error;
  }

  // The result is verified, and may have taken hours.
  absl::Status KeepAside(std::string_view trouble) {
    const fs::path aside = work_->path().parent_path() / ("quantized-" + work_->tag());
    std::error_code error = ReleaseConfig(path_);
    if (!error) fs::rename(path_, aside, error);
    if (error) return CannotWrite(target_.folder, error);
    return InvalidArgument("{} {}, and was left alone; move the result from {}",
                           target_.folder.string(), trouble, aside.string());
  }

  OutputTarget target_;
  TargetFolder found_;
  std::vector<fs::path> sources_;
  std::unique_ptr<WorkFolder> work_;
  fs::path path_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<StagedFolder>> StageFolder(const OutputTarget& target, size_t bytes,
                                                          std::span<const fs::path> sources) {
  SPILLWAY_ASSIGN_OR_RETURN(const TargetFolder found, ExamineTarget(target, sources));
  RemoveAbandonedWork(found.path, sources);
  RemoveAbandonedWork(found.path.parent_path(), sources);
  const fs::path parent = found.stays ? found.path : found.path.parent_path();
  SPILLWAY_ASSIGN_OR_RETURN(std::unique_ptr<WorkFolder> work, WorkFolder::Make(parent));
  std::error_code error;
  const fs::space_info space = fs::space(parent, error);
  // Some file systems report no size at all.
  if (!error && space.capacity > 0 && space.available < bytes) {
    return absl::ResourceExhaustedError(fmt::format(
        "the result needs {}, but {} has {} free; free some space or choose another --out",
        FormatBytes(bytes), parent.string(), FormatBytes(space.available)));
  }
  std::unique_ptr<StagedFolder> staged =
      std::make_unique<FolderInWaiting>(target, found, sources, std::move(work));
  fs::create_directory(staged->path(), error);
  if (error) return CannotWrite(parent, error);
  return staged;
}

}  // namespace spillway
