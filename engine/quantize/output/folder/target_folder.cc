#include "engine/quantize/output/folder/target_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "engine/checkpoint/config_file.h"
#include "engine/checkpoint/weights_files.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/quantize/output/folder/work_folder.h"
#include "engine/quantize/output/output_file.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

// Also follows a link whose target does not exist yet.
absl::StatusOr<fs::path> ResolveTarget(const fs::path& given) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  fs::path path = fs::absolute(given, error);
  for (int links = 0; links < kMostLinks && !error; ++links) {
    path = fs::weakly_canonical(path, error);
    if (error) break;
    if (!path.has_filename()) path = path.parent_path();
    std::error_code no_link;
    const fs::path next = fs::read_symlink(path, no_link);
    if (no_link) return path;
    path = path.parent_path() / next;
  }
  return CannotWrite(given, error ? error : std::error_code(ELOOP, std::generic_category()));
}

bool IsMountPoint(const fs::path& path) {
  const auto describe = [](const fs::path& described) {
    struct statx info = {};
    statx(AT_FDCWD, described.c_str(), AT_SYMLINK_NOFOLLOW, 0, &info);
    return info;
  };
  const struct statx own = describe(path);
  const struct statx above = describe(path.parent_path());
  return (own.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 ||
         own.stx_dev_major != above.stx_dev_major || own.stx_dev_minor != above.stx_dev_minor;
}

bool MayWriteIn(const fs::path& folder) {
  return faccessat(AT_FDCWD, folder.c_str(), W_OK | X_OK, AT_EACCESS) == 0;
}

// A model that a killed process left half replaced counts too.
bool LooksLikeModelFolder(const fs::path& folder) {
  if (EntryExists(folder / kUnverifiedFolder)) return true;
  const absl::StatusOr<ConfigFile> config = ConfigFile::Read(folder / "config.json");
  return config.ok() && (config->Has("model_type") || config->Has("architectures")) &&
         std::ranges::any_of(ListFolder(folder), [](const fs::path& entry) {
           return NamesModelWeights(entry.filename().native());
         });
}

// A source's files may be links into the target.
bool HoldsSource(const fs::path& folder, const fs::path& source) {
  const auto is_inside = [&](const fs::path& path) {
    std::error_code error;
    return !fs::is_directory(path, error) && FolderHolds(folder, path);
  };
  return FolderHolds(folder, source) || std::ranges::any_of(ListFolder(source), is_inside);
}

absl::Status CheckReplaceable(const fs::path& folder, const OutputTarget& target,
                              std::span<const fs::path> sources) {
  const auto refuse = [&](std::string_view reason) {
    return InvalidArgument("{} {}; choose another --out", target.folder.string(), reason);
  };
  for (const fs::path& source : sources) {
    if (HoldsSource(folder, source)) {
      return refuse(fmt::format("holds {}, which is an input", source.string()));
    }
  }
  if (!LooksLikeModelFolder(folder)) return refuse("is not empty and is not a model folder");
  if (HoldsAdapter(folder)) return refuse("holds an adapter, which would not fit the new model");
  if (target.overwrite) return absl::OkStatus();
  return InvalidArgument("{} already exists; choose another --out, or replace it with --overwrite",
                         target.folder.string());
}

}  // namespace

absl::StatusOr<TargetFolder> ExamineTarget(const OutputTarget& target,
                                           std::span<const fs::path> sources) {
  if (target.folder.empty()) return InvalidArgument("--out is empty; name a new folder");
  TargetFolder found;
  SPILLWAY_ASSIGN_OR_RETURN(found.path, ResolveTarget(target.folder));
  fs::path nearest = found.path;
  struct stat info = {};
  while (lstat(nearest.c_str(), &info) != 0) {
    if (errno != ENOENT && errno != ENOTDIR) return CannotWrite(target.folder, LastSystemError());
    nearest = nearest.parent_path();
  }
  if (!S_ISDIR(info.st_mode)) {
    return InvalidArgument("{} is not a folder; choose another --out", nearest.string());
  }
  if (!MayWriteIn(nearest)) return CannotWrite(nearest, LastSystemError());
  if (nearest != found.path) return found;

  // A folder that cannot be listed would seem empty.
  if (access(nearest.c_str(), R_OK) != 0) return CannotWrite(nearest, LastSystemError());
  found.inode = info.st_ino;
  found.occupied = !ContentsOfTarget(found.path).empty();
  if (found.occupied) SPILLWAY_RETURN_IF_ERROR(CheckReplaceable(found.path, target, sources));
  found.in_place = IsMountPoint(found.path) || FolderHolds(found.path, ".") ||
                   !MayWriteIn(found.path.parent_path());
  return found;
}

std::vector<fs::path> ContentsOfTarget(const fs::path& folder) {
  std::vector<fs::path> entries = ListFolder(folder);
  std::erase_if(entries, [](const fs::path& entry) {
    return IsWorkFolder(entry) || entry.filename() == "lost+found";
  });
  return entries;
}

absl::Status CheckTarget(const OutputTarget& target, std::span<const fs::path> sources) {
  return ExamineTarget(target, sources).status();
}

}  // namespace spillway
