#pragma once

// Checks whether a snapshot has all the files that a model needs, and downloads those that it
// lacks.

#include <string>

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

}  // namespace spillway
