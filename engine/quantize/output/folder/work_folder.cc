#include "engine/quantize/output/folder/work_folder.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <tuple>

#include "engine/quantize/output/output_file.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWorkPrefix = ".spillway-partial-";
constexpr std::string_view kWorkTag = "XXXXXX";

// The lock is on a file, since NFS shows a lock on a folder only to the host that took it.
std::error_code OpenWorkLock(const fs::path& folder, File& lock) {
  return lock.Open(folder / "lock", O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkFolder>> WorkFolder::Make(const fs::path& parent) {
  constexpr int kAttempts = 8;
  auto work = std::make_unique<WorkFolder>();
  std::error_code error;
  for (fs::path above = parent; !fs::exists(above, error) && !error; above = above.parent_path()) {
    work->made_parents_.push_back(above);
  }
  fs::create_directories(parent, error);
  // Until the folder is locked, another process may think it abandoned and remove it.
  for (int attempt = 0; attempt < kAttempts && (attempt > 0 || !error); ++attempt) {
    std::string name = parent / fmt::format("{}{}", kWorkPrefix, kWorkTag);
    if (mkdtemp(name.data()) == nullptr) return CannotWrite(parent, LastSystemError());
    File lock;
    error = OpenWorkLock(name, lock);
    if (!error) error = lock.TryLock();
    // If the file system has no locks, no other process can get one to remove the folder either.
    if (lock.IsAtItsPath() && error != kLockedElsewhere) {
      work->path_ = name;
      work->lock_ = std::move(lock);
      return work;
    }
    rmdir(name.c_str());
  }
  return CannotWrite(parent, error);
}

WorkFolder::~WorkFolder() {
  std::error_code ignored;
  if (!path_.empty()) {
    fs::remove_all(path_, ignored);
    std::ignore = lock_.Close();
    fs::remove_all(path_, ignored);  // NFS keeps an open file under another name
  }
  for (const fs::path& parent : made_parents_) rmdir(parent.c_str());
}

std::string WorkFolder::tag() const { return path_.filename().string().substr(kWorkPrefix.size()); }

bool IsWorkFolder(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with(kWorkPrefix) && name.size() == kWorkPrefix.size() + kWorkTag.size() &&
         IsRealFolder(path);
}

void RemoveAbandonedWork(const fs::path& parent, std::span<const fs::path> sources) {
  for (const fs::path& entry : ListFolder(parent)) {
    const auto is_inside = [&](const fs::path& source) { return FolderHolds(entry, source); };
    if (!IsWorkFolder(entry) || std::ranges::any_of(sources, is_inside)) continue;
    File lock;
    std::error_code ignored;
    if (!OpenWorkLock(entry, lock) && !lock.TryLock()) fs::remove_all(entry, ignored);
  }
}

bool FolderHolds(const fs::path& folder, const fs::path& path) {
  if (path.empty()) return false;
  std::error_code error;
  for (fs::path above = fs::canonical(path, error); !above.empty(); above = above.parent_path()) {
    if (fs::equivalent(above, folder, error)) return true;  // also under another mount's name
    if (!above.has_relative_path()) break;
  }
  return false;
}

bool IsRealFolder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(fs::symlink_status(path, error));
}

}  // namespace spillway
