#include "engine/hub/cache/repo_cache.h"

#include <algorithm>
#include <functional>
#include <set>
#include <sstream>
#include <system_error>
#include <utility>

#include "absl/strings/str_replace.h"
#include "base/sizes.h"
#include "base/status.h"
#include "engine/hub/cache/cache_io.h"
#include "engine/hub/callbacks.h"
#include "engine/hub/names.h"

namespace spillway {

namespace fs = std::filesystem;

RepoCache::RepoCache(const fs::path& cache, const std::string& repo_name)
    : folder_(cache / ("models--" + absl::StrReplaceAll(repo_name, {{"/", "--"}}))),
      locks_(cache / ".locks" / folder_.filename()) {}

bool RepoCache::Exists() const {
  std::error_code error;
  return fs::exists(folder_, error);
}

fs::path RepoCache::Snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path RepoCache::Blob(const ListedFile& file) const { return folder_ / "blobs" / file.hash(); }

std::optional<std::string> RepoCache::ReadRef(const std::string& revision) const {
  if (IsSha1(revision)) return revision;
  std::string commit;
  std::istringstream(ReadSmallCacheFile(folder_ / "refs" / revision).value_or("")) >> commit;
  return IsSha1(commit) ? std::optional(commit) : std::nullopt;
}

absl::Status RepoCache::WriteRef(const std::string& revision, const std::string& commit) const {
  if (revision == commit) return absl::OkStatus();
  return ReplaceCacheFile(folder_ / "refs" / revision, commit);
}

std::optional<Listing> RepoCache::ReadListing(const std::string& commit) const {
  return ParseListingRecord(
      ReadSmallCacheFile(folder_ / "trees" / (commit + ".json")).value_or(""));
}

absl::Status RepoCache::WriteListing(const std::string& commit, const Listing& listing) const {
  return ReplaceCacheFile(folder_ / "trees" / (commit + ".json"), FormatListingRecord(listing));
}

Listing RepoCache::ListSnapshot(const std::string& commit) const {
  const fs::path snapshot = Snapshot(commit);
  Listing listing;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(snapshot, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code not_a_file;
    const uint64_t size = entry->file_size(not_a_file);
    if (!not_a_file) listing[entry->path().lexically_relative(snapshot)].size = size;
  }
  return listing;
}

std::vector<std::string> RepoCache::ListDetachedCommits() const {
  std::set<std::string> named;
  std::error_code error;
  const fs::path refs = folder_ / "refs";
  for (fs::recursive_directory_iterator entry(refs, error), end; !error && entry != end;
       entry.increment(error)) {
    named.insert(ReadRef(entry->path().lexically_relative(refs)).value_or(""));
  }
  std::set<std::pair<fs::file_time_type, std::string>, std::greater<>> by_time;
  for (const fs::path& snapshot : ListFolder(folder_ / "snapshots")) {
    const std::string commit = snapshot.filename();
    if (IsSha1(commit) && !named.contains(commit)) {
      by_time.emplace(fs::last_write_time(snapshot, error), commit);
    }
  }
  std::vector<std::string> commits;
  commits.reserve(by_time.size());
  for (const auto& [time, commit] : by_time) commits.push_back(commit);
  return commits;
}

uint64_t RepoCache::BytesToFetch(const ListedFile& file) const {
  if (HasListedSize(Blob(file), file)) return 0;
  std::error_code error;
  const uint64_t partial = fs::file_size(Blob(file).string() + ".incomplete", error);
  return error || partial > file.size ? file.size : file.size - partial;
}

absl::Status RepoCache::CheckSpace(uint64_t bytes) const {
  const std::optional<size_t> free = FreeDiskBytes(folder_);
  if (!free || bytes <= *free) return absl::OkStatus();
  return absl::ResourceExhaustedError(fmt::format(
      "the download needs {} but {} has {} free; free some space, or set HF_HOME to a larger disk",
      FormatBytes(bytes), folder_.parent_path().string(), FormatBytes(*free)));
}

absl::StatusOr<File> RepoCache::Lock(const std::string& name, const ListedFile& file,
                                     const HubOptions& options) const {
  constexpr std::chrono::milliseconds kPollInterval{100};
  for (bool first = true;; first = false) {
    SPILLWAY_ASSIGN_OR_RETURN(File lock, OpenCacheFile(locks_ / (file.hash() + ".lock")));
    if (TryLockCacheFile(lock)) return lock;
    if (first) NotifyUser(options, "waiting for another process that is downloading " + name);
    SPILLWAY_RETURN_IF_ERROR(SleepUnlessCancelled(options, kPollInterval));
  }
}

absl::Status RepoCache::Link(const std::string& commit, const std::string& name,
                             const ListedFile& file) const {
  const fs::path link = Snapshot(commit) / name;
  std::error_code error;
  fs::create_directories(link.parent_path(), error);
  if (error) return CacheWriteError(link, error);
  fs::remove(link, error);
  fs::create_symlink(Blob(file).lexically_relative(link.parent_path()), link, error);
  // Where links cannot be made, as on exFAT, the snapshot holds the file itself.
  if (error) fs::rename(Blob(file), link, error);
  return error ? CacheWriteError(link, error) : absl::OkStatus();
}

void RepoCache::RemoveAbandonedDownloads(const Listing& kept) const {
  for (const fs::path& blob : ListFolder(folder_ / "blobs")) {
    const std::string name = blob.filename();
    if (!name.ends_with(".incomplete")) continue;
    // huggingface_hub may put a random part between the hash and the suffix.
    const std::string hash = name.substr(0, name.find('.'));
    const auto resumes = [&](const auto& file) {
      return file.second.hash() + ".incomplete" == name;
    };
    if (std::ranges::any_of(kept, resumes)) continue;
    const auto lock = OpenCacheFile(locks_ / (hash + ".lock"));
    std::error_code ignored;
    if (lock.ok() && TryLockCacheFile(*lock)) fs::remove(blob, ignored);
  }
}

bool HasListedSize(const fs::path& path, const ListedFile& file) {
  std::error_code error;
  return fs::file_size(path, error) == file.size && !error;
}

}  // namespace spillway
