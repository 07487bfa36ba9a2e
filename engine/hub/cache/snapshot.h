#pragma once

// Checks whether a snapshot has all the files that a model needs, and downloads those that it
// lacks.

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/hub/cache/repo_cache.h"
#include "engine/hub/hub.h"
#include "engine/hub/hub_client.h"
#include "engine/hub/listing.h"

namespace spillway {

// Whether the snapshot has every needed file of `listing`, each at its full size.
bool IsCompleteSnapshot(const RepoCache& cache, const std::string& commit, const Listing& listing,
                        HubFiles files);

// transformers leaves snapshots without a listing. This guesses that one is complete if it has a
// config, a tokenizer and a whole set of weights.
bool LooksLikeCompleteSnapshot(const RepoCache& cache, const std::string& commit, HubFiles files);

// Records the listing, then fetches the needed files that the snapshot lacks.
absl::Status DownloadSnapshot(const RepoCache& cache, const std::string& commit,
                              const Listing& listing, HubClient& client, const HubOptions& options);

// Records the listing, then fetches those of `names` that the snapshot lacks.
absl::Status DownloadFiles(const RepoCache& cache, const std::string& commit,
                           const Listing& listing, const std::vector<std::string>& names,
                           HubClient& client, const HubOptions& options);

// Points a ref at `commit`. Each unchanged file of its earlier snapshot is linked into the new one,
// so that fetching one of a repository's models does not lose the others.
absl::Status MoveRef(const RepoCache& cache, const std::string& revision, const std::string& commit,
                     const Listing& listing, const HubOptions& options);

}  // namespace spillway
