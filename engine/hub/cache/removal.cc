#include "engine/hub/cache/removal.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "base/file.h"
#include "base/message_text.h"
#include "base/status.h"
#include "engine/hub/cache/cache_io.h"
#include "engine/hub/cache/repo_cache.h"
#include "engine/hub/gguf/gguf_variants.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using LinkTargets = std::map<fs::path, fs::path>;

bool LiesBelow(const fs::path& path, const fs::path& folder) {
  return path.native().starts_with(folder.native() + "/");
}

// Stricter than for loading, where Q4_K_M would also do for UD-Q4_K_M.
bool IsExactTag(const GgufVariant& variant, const std::string& tag) {
  const auto is_tag = [&](const std::string& name) {
    return absl::EqualsIgnoreCase(name, tag) ||
           absl::EqualsIgnoreCase(name.substr(name.rfind('/') + 1), tag);
  };
  return (!variant.draft && is_tag(variant.label)) || is_tag(variant.name) ||
         std::ranges::any_of(variant.files, is_tag);
}

// Follows each link one step, since a snapshot's link may lead to a blob that is a link too.
LinkTargets ReadLinks(const std::set<fs::path>& entries) {
  LinkTargets links;
  for (const fs::path& entry : entries) {
    std::error_code error;
    const fs::path target = entry.parent_path() / fs::read_symlink(entry, error);
    if (!error)
      links[entry] = fs::weakly_canonical(target.parent_path(), error) / target.filename();
  }
  return links;
}

// huggingface_hub keeps the files that repositories have in common in blobs/XX/HASH, at the top of
// the cache. A repository's blob is then a link to one of those.
bool IsInSharedStore(const fs::path& path, const fs::path& cache) {
  return path.parent_path().parent_path() == cache / "blobs" &&
         IsSha256(path.filename().native()) &&
         EntryExists(cache / "blobs/.huggingface-shared-blobs");
}

absl::Status CannotDelete(const fs::path& path, std::error_code error) {
  return absl::FailedPreconditionError(fmt::format(
      "cannot delete {} ({}); check who owns the cache", path.string(), error.message()));
}

}  // namespace

Removal::Removal(RepoId id, CachedRepo repo) : id_(std::move(id)), repo_(std::move(repo)) {}

absl::StatusOr<Removal> Removal::Plan(const fs::path& cache, const RepoId& id) {
  std::error_code error;
  const fs::path real_cache = fs::canonical(cache, error);
  const fs::path folder = RepoCache(real_cache, id.name).folder();
  if (error || !fs::is_directory(folder, error)) {
    return absl::NotFoundError(
        fmt::format("{} is not downloaded; `spillway list` shows what is", id.name));
  }
  for (const fs::path& part : {folder, folder / "blobs", folder / "snapshots"}) {
    if (!fs::is_symlink(part, error)) continue;
    return InvalidArgument("{} is a link, which rm does not follow; delete it yourself",
                           part.string());
  }
  Removal removal(id, CachedRepo::Read(real_cache, id.name));
  SPILLWAY_RETURN_IF_ERROR(removal.Select());
  SPILLWAY_RETURN_IF_ERROR(removal.Complete());
  return removal;
}

absl::Status Removal::Select() {
  std::string commit;
  if (id_.names_revision) {
    const auto ref = repo_.refs.find(id_.revision);
    commit = ref == repo_.refs.end() ? id_.revision : ref->second;
    if (ref == repo_.refs.end() && repo_.ListFiles(commit).empty()) {
      return absl::NotFoundError(
          fmt::format("the revision {} of {} is not downloaded; `spillway list` shows what is",
                      Excerpt(id_.revision), id_.name));
    }
  }
  if (!id_.tag.empty()) return SelectTag(commit);
  if (id_.names_revision) {
    SelectRevision(commit);
  } else {
    subjects_ = {repo_.folder};
    selected_ = repo_.entries;
    for (const CachedFile& file : repo_.files) commits_.insert(file.commit);
  }
  return absl::OkStatus();
}

absl::Status Removal::SelectTag(const std::string& commit) {
  const std::vector<GgufVariant> variants = ListGgufVariants(repo_.ListFiles(commit), id_.name);
  std::set<std::string> models;
  std::set<std::string> names;
  for (const GgufVariant& variant : variants) {
    if (!IsExactTag(variant, id_.tag)) continue;
    models.insert(variant.name);
    names.insert(variant.files.begin(), variant.files.end());
  }
  if (models.empty()) {
    return absl::NotFoundError(fmt::format("{} is not downloaded; `spillway list` shows what is",
                                           Excerpt(id_.ToString())));
  }
  if (models.size() > 1) {
    return InvalidArgument("{} matches {} files; give one as the tag: {}", Excerpt(id_.tag),
                           models.size(), ListExamples({models.begin(), models.end()}));
  }
  for (const CachedFile& file : repo_.files) {
    if (!names.contains(file.name) || (!commit.empty() && file.commit != commit)) continue;
    if (selected_.insert(file.path).second) subjects_.push_back(file.path);
    commits_.insert(file.commit);
  }
  return absl::OkStatus();
}

void Removal::SelectRevision(const std::string& commit) {
  const auto keeps_it = [&](const auto& ref) {
    return ref.second == commit && ref.first != id_.revision;
  };
  if (id_.revision != commit && std::ranges::any_of(repo_.refs, keeps_it)) {
    subjects_ = {repo_.folder / "refs" / id_.revision};
    selected_ = {subjects_.front()};
    return;
  }
  subjects_ = {repo_.folder / "snapshots" / commit};
  commits_ = {commit};
  for (const CachedFile& file : repo_.files) {
    if (file.commit == commit) selected_.insert(file.path);
  }
}

// huggingface_hub calls a repository corrupt if a ref outlives its snapshot.
void Removal::AddBookkeeping() {
  std::set<std::string> snapshots_left;
  std::set<std::string> commits_left;
  for (const CachedFile& file : repo_.files) {
    if (doomed_.contains(file.path)) continue;
    commits_left.insert(file.commit);
    if (!file.unfinished) snapshots_left.insert(file.commit);
  }
  for (const auto& [revision, commit] : repo_.refs) {
    if (commits_.contains(commit) && !snapshots_left.contains(commit)) {
      doomed_.insert(repo_.folder / "refs" / revision);
    }
  }
  const auto is_content_that_stays = [&](const fs::path& entry) {
    return !doomed_.contains(entry) && !LiesBelow(entry, repo_.folder / "refs") &&
           !LiesBelow(entry, repo_.folder / "trees") &&
           !LiesBelow(entry, repo_.folder / ".no_exist");
  };
  empties_repo_ = std::ranges::none_of(repo_.entries, is_content_that_stays);
  for (const fs::path& entry : repo_.entries) {
    const auto describes = [&](const std::string& commit) {
      return !commits_left.contains(commit) &&
             (entry == repo_.folder / "trees" / (commit + ".json") ||
              LiesBelow(entry, repo_.folder / ".no_exist" / commit));
    };
    if (empties_repo_ || std::ranges::any_of(commits_, describes)) doomed_.insert(entry);
  }
}

void Removal::AddUnsharedBlobs() {
  const fs::path cache = repo_.folder.parent_path();
  bool saw_all = true;
  const std::set<fs::path> entries = ListEntriesBelow(cache, &saw_all);
  const LinkTargets links = ReadLinks(entries);
  // Visits the targets of a chain of links, for as long as `visit` returns true.
  const auto follow = [&](const fs::path& start, const auto& visit) {
    auto link = links.find(start);
    while (link != links.end() && visit(link->second)) link = links.find(link->second);
  };
  for (const fs::path& path : selected_) {
    follow(path, [&](const fs::path& target) {
      // A folder that could not be read may hold another user's link into the shared store.
      const bool is_blob = target.parent_path() == repo_.folder / "blobs" ||
                           (saw_all && IsInSharedStore(target, cache));
      return is_blob && entries.contains(target) && doomed_.insert(target).second;
    });
  }
  for (const auto& [link, target] : links) {
    if (doomed_.contains(link)) continue;
    follow(link, [&](const fs::path& needed) { return doomed_.erase(needed) > 0; });
  }
  for (const fs::path& path : std::set(doomed_)) {
    const fs::path users = path.string() + ".refs";
    if (IsInSharedStore(path, cache) && entries.contains(users)) doomed_.insert(users);
  }
}

absl::Status Removal::CheckUnused() const {
  const fs::path cache = repo_.folder.parent_path();
  const RepoCache layout(cache, repo_.name);
  std::vector<fs::path> downloads;
  std::vector<fs::path> models(doomed_.begin(), doomed_.end());
  if (id_.tag.empty() || empties_repo_) {
    downloads = ListFolder(layout.locks());
    downloads.push_back(repo_.folder);
  }
  for (const fs::path& path : doomed_) {
    const std::string name = path.filename();
    if (IsInSharedStore(path, cache)) downloads.emplace_back(path.string() + ".lock");
    if (path.parent_path() == repo_.folder / "blobs") {
      downloads.push_back(layout.locks() / (name.substr(0, name.find('.')) + ".lock"));
    }
  }
  for (const std::string& commit : commits_) models.push_back(layout.Snapshot(commit));
  if (std::ranges::any_of(downloads, IsHeld)) {
    return absl::FailedPreconditionError(
        fmt::format("another process is downloading {}; stop it, or wait for it", id_.name));
  }
  if (std::ranges::any_of(models, IsHeld)) {
    return absl::FailedPreconditionError(
        fmt::format("another process is using {}; stop it first", Excerpt(id_.ToString())));
  }
  return absl::OkStatus();
}

absl::Status Removal::Complete() {
  std::erase_if(selected_, [&](const fs::path& path) { return !repo_.entries.contains(path); });
  doomed_ = selected_;
  AddUnsharedBlobs();
  AddBookkeeping();
  // Failing halfway, in a cache with several owners, would lose the model and free no space.
  for (const fs::path& path : doomed_) {
    if (faccessat(AT_FDCWD, path.parent_path().c_str(), W_OK, AT_EACCESS) != 0) {
      return CannotDelete(path, LastSystemError());
    }
  }
  return CheckUnused();
}

uint64_t Removal::bytes() const {
  uint64_t bytes = 0;
  for (const fs::path& path : doomed_) {
    struct stat status = {};
    if (lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode)) bytes += status.st_size;
  }
  return bytes;
}

absl::Status Removal::Run() {
  repo_ = CachedRepo::Read(repo_.folder.parent_path(), repo_.name);
  SPILLWAY_RETURN_IF_ERROR(Complete());
  // Refs go before snapshots, and those before blobs, so an interruption leaves no dangling name.
  std::vector<fs::path> order(doomed_.begin(), doomed_.end());
  std::ranges::sort(order, {}, [&](const fs::path& path) {
    if (LiesBelow(path, repo_.folder / "refs")) return 0;
    if (LiesBelow(path, repo_.folder / "snapshots")) return 1;
    return LiesBelow(path, repo_.folder) ? 2 : 3;
  });
  for (const fs::path& path : order) {
    if (unlink(path.c_str()) != 0 && errno != ENOENT) return CannotDelete(path, LastSystemError());
    // huggingface_hub expects the top folders, such as snapshots, even when they are empty.
    for (fs::path folder = path.parent_path();
         LiesBelow(folder.parent_path(), repo_.folder) && rmdir(folder.c_str()) == 0;) {
      folder = folder.parent_path();
    }
  }
  std::error_code ignored;
  if (ListEntriesBelow(repo_.folder).empty()) fs::remove_all(repo_.folder, ignored);
  return absl::OkStatus();
}

}  // namespace spillway
