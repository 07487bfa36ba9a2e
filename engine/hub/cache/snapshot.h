#pragma once

// Deciding whether a snapshot is whole, and making it so.

#include <string>

#include "absl/status/status.h"
#include "engine/hub/cache/repo_cache.h"
#include "engine/hub/hub.h"
#include "engine/hub/hub_client.h"
#include "engine/hub/listing.h"

namespace spillway {

// Whether the snapshot has every needed file of `listing`, each at its full size.
bool IsWholeSnapshot(const RepoCache& cache, const std::string& commit, const Listing& listing,
                     HubFiles files);

// The best guess for a snapshot without a listing, as transformers leaves them: whether it has a
// config, a tokenizer and a whole set of weights.
bool SeemsWholeSnapshot(const RepoCache& cache, const std::string& commit, HubFiles files);

// Records the listing, then fetches the needed files that the snapshot lacks.
absl::Status CompleteSnapshot(const RepoCache& cache, const std::string& commit,
                              const Listing& listing, HubClient& client, const HubOptions& options);

}  // namespace spillway
