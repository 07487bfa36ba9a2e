#include "engine/hub/cache/snapshot.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "base/status.h"
#include "engine/hub/cache/cache_io.h"
#include "engine/hub/cache/partial_blob.h"
#include "engine/hub/selection.h"

namespace spillway {
namespace {

using FilesProvider = std::function<absl::Status(const std::vector<std::string>& names)>;

// Passes every needed file to `provide`, in groups, since an index has to be there to be read. The
// weights come last, through `provide_weights`.
absl::Status ProvideNeededFiles(const std::filesystem::path& snapshot, const Listing& listing,
                                HubFiles files, const FilesProvider& provide,
                                const FilesProvider& provide_weights) {
  const std::vector<std::string> metadata = SelectMetadata(listing);
  if (files == HubFiles::kMetadata) {
    if (!metadata.empty()) return provide(metadata);
    return InvalidArgument("the repository has no config and no tokenizer; use one that has");
  }
  const auto read = [&](const std::string& name) -> absl::StatusOr<std::string> {
    SPILLWAY_RETURN_IF_ERROR(provide({name}));
    return ReadSmallCacheFile(snapshot / name).value_or("");
  };
  SPILLWAY_ASSIGN_OR_RETURN(const auto weights, SelectWeights(listing, read));
  SPILLWAY_RETURN_IF_ERROR(provide(metadata));
  return provide_weights(weights);
}

struct SnapshotFetcher {
  const RepoCache& cache;
  const std::string& commit;
  const Listing& listing;
  HubClient& client;
  const HubOptions& options;
  File hold = Hold(cache.folder());  // also between files, when no blob is locked

  [[nodiscard]] bool Has(const std::string& name) const {
    return HasListedSize(cache.Snapshot(commit) / name, listing.at(name));
  }

  absl::Status DownloadBlob(const std::string& name) const {
    const ListedFile& file = listing.at(name);
    // The first try may have resumed from a damaged leftover.
    for (int tries = 0; tries < 2; ++tries) {
      SPILLWAY_ASSIGN_OR_RETURN(PartialBlob blob,
                                PartialBlob::Open(cache.Blob(file), file, options));
      absl::Status status = client.Download(commit, name, blob);
      if (status.ok()) status = blob.Finish();
      if (!absl::IsDataLoss(status)) return status;
    }
    return absl::DataLossError(fmt::format(
        "{} arrived twice with the wrong hash; check any proxy or mirror, and try again", name));
  }

  absl::Status Fetch(const std::string& name) const {
    if (Has(name)) return absl::OkStatus();
    const ListedFile& file = listing.at(name);
    SPILLWAY_ASSIGN_OR_RETURN(const File lock, cache.Lock(name, file, options));
    if (Has(name)) return absl::OkStatus();
    if (!HasListedSize(cache.Blob(file), file)) SPILLWAY_RETURN_IF_ERROR(DownloadBlob(name));
    return cache.Link(commit, name, file);
  }

  absl::Status operator()(const std::vector<std::string>& names) const {
    uint64_t bytes = 0;
    for (const std::string& name : names) {
      if (!Has(name)) bytes += cache.BytesToFetch(listing.at(name));
    }
    SPILLWAY_RETURN_IF_ERROR(cache.CheckSpace(bytes));
    for (const std::string& name : names) SPILLWAY_RETURN_IF_ERROR(Fetch(name));
    return absl::OkStatus();
  }
};

}  // namespace

bool IsCompleteSnapshot(const RepoCache& cache, const std::string& commit, const Listing& listing,
                        HubFiles files) {
  const std::filesystem::path snapshot = cache.Snapshot(commit);
  const auto check = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (!HasListedSize(snapshot / name, listing.at(name))) return absl::NotFoundError(name);
    }
    return absl::OkStatus();
  };
  return ProvideNeededFiles(snapshot, listing, files, check, check).ok();
}

bool LooksLikeCompleteSnapshot(const RepoCache& cache, const std::string& commit, HubFiles files) {
  const Listing present = cache.ListSnapshot(commit);
  return present.contains("config.json") &&
         (present.contains("tokenizer.json") || present.contains("tokenizer.model") ||
          (present.contains("vocab.json") && present.contains("merges.txt"))) &&
         IsCompleteSnapshot(cache, commit, present, files);
}

absl::Status DownloadSnapshot(const RepoCache& cache, const std::string& commit,
                              const Listing& listing, HubClient& client,
                              const HubOptions& options) {
  if (options.files == HubFiles::kModel) SPILLWAY_RETURN_IF_ERROR(CheckNoAdapter(listing));
  // The listing is written first, so that whatever a killed run leaves is known to be partial.
  if (!cache.ReadListing(commit)) SPILLWAY_RETURN_IF_ERROR(cache.WriteListing(commit, listing));
  const std::filesystem::path snapshot = cache.Snapshot(commit);
  const SnapshotFetcher fetch{cache, commit, listing, client, options};
  const auto fetch_weights = [&](const std::vector<std::string>& names) {
    const auto is_there = [&](const std::string& name) { return fetch.Has(name); };
    if (options.check_before_weights && !std::ranges::all_of(names, is_there)) {
      uint64_t bytes = 0;
      for (const std::string& name : names) bytes += listing.at(name).size;
      SPILLWAY_RETURN_IF_ERROR(options.check_before_weights(snapshot, bytes));
    }
    return fetch(names);
  };
  SPILLWAY_RETURN_IF_ERROR(
      ProvideNeededFiles(snapshot, listing, options.files, std::cref(fetch), fetch_weights));
  // After metadata alone, a partial weights file is still worth resuming.
  if (options.files == HubFiles::kModel) cache.RemoveAbandonedDownloads();
  return absl::OkStatus();
}

absl::Status DownloadFiles(const RepoCache& cache, const std::string& commit,
                           const Listing& listing, const std::vector<std::string>& names,
                           HubClient& client, const HubOptions& options) {
  if (!cache.ReadListing(commit)) SPILLWAY_RETURN_IF_ERROR(cache.WriteListing(commit, listing));
  const SnapshotFetcher fetch{cache, commit, listing, client, options};
  SPILLWAY_RETURN_IF_ERROR(fetch(names));
  cache.RemoveAbandonedDownloads(listing);
  return absl::OkStatus();
}

absl::Status MoveRef(const RepoCache& cache, const std::string& revision, const std::string& commit,
                     const Listing& listing, const HubOptions& options) {
  for (const auto& [name, held] : cache.ListSnapshot(cache.ReadRef(revision).value_or(commit))) {
    const auto listed = listing.find(name);
    if (listed == listing.end()) continue;
    const ListedFile& file = listed->second;
    if (HasListedSize(cache.Snapshot(commit) / name, file) ||
        !HasListedSize(cache.Blob(file), file)) {
      continue;
    }
    SPILLWAY_ASSIGN_OR_RETURN(const File lock, cache.Lock(name, file, options));
    SPILLWAY_RETURN_IF_ERROR(cache.Link(commit, name, file));
  }
  return cache.WriteRef(revision, commit);
}

}  // namespace spillway
