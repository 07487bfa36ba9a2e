#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/checkpoint/gguf/gguf_checkpoint.h"
#include "engine/hub/cache/repo_cache.h"
#include "engine/hub/gguf/gguf_variants.h"
#include "engine/hub/hub.h"
#include "engine/hub/hub_client.h"
#include "engine/hub/names.h"

namespace spillway {

// Whether an id means a GGUF model: it has a tag, or the repository has no other weights.
bool SelectsGguf(const RepoId& id, const Listing& listing);

// Finds the variant that an id's tag names, or else the best that fits. The arguments must outlive
// it.
class GgufRepo {
 public:
  GgufRepo(const RepoId& id, const RepoCache& cache, const HubOptions& options)
      : id_(id), cache_(cache), options_(options) {}

  // Returns nothing if the snapshot has no variant that will do. As a `last_resort`, one that is
  // too large will.
  absl::StatusOr<std::optional<ResolvedModel>> FindCached(const std::string& commit,
                                                          const Listing& listing, bool last_resort);
  // Downloads the variant and moves the ref, or with `headers_only` reads its headers.
  absl::StatusOr<ResolvedModel> Fetch(HubClient& client, const std::string& commit,
                                      const Listing& listing);

 private:
  using HeaderReader = absl::FunctionRef<absl::StatusOr<GgufCheckpoint>(const GgufVariant&)>;

  [[nodiscard]] bool InSnapshot(const GgufVariant& variant, const std::string& commit,
                                const Listing& listing) const;
  // Returns null if no candidate fits.
  absl::StatusOr<const GgufVariant*> BestOf(std::span<const GgufVariant* const> candidates,
                                            HeaderReader read);
  absl::StatusOr<const GgufVariant*> ChooseUntagged(std::span<const GgufVariant> variants,
                                                    HeaderReader read);
  void TellChoice(std::span<const GgufVariant> variants, const GgufVariant& chosen) const;

  const RepoId& id_;
  const RepoCache& cache_;
  const HubOptions& options_;
};

}  // namespace spillway
