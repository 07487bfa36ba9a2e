#include "engine/hub/hub.h"

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/gguf/gguf_names.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/hub/address.h"
#include "engine/hub/cache/cache_io.h"
#include "engine/hub/cache/repo_cache.h"
#include "engine/hub/cache/snapshot.h"
#include "engine/hub/callbacks.h"
#include "engine/hub/gguf/gguf_repo.h"
#include "engine/hub/gguf/gguf_variants.h"
#include "engine/hub/hub_client.h"
#include "engine/hub/names.h"
#include "engine/hub/selection.h"

namespace spillway {
namespace {

absl::StatusOr<RepoCache> FindRepoCache(const RepoId& id, const HubSettings& settings) {
  if (settings.cache.empty()) {
    return absl::FailedPreconditionError("there is no home folder for downloads; set HF_HOME");
  }
  return RepoCache(settings.cache, id.name);
}

absl::StatusOr<ResolvedModel> PullRepo(const RepoId& id, const RepoCache& cache,
                                       const HubOptions& options) {
  HubClient client(id, options);
  SPILLWAY_ASSIGN_OR_RETURN(const std::string commit, client.FindCommit());
  SPILLWAY_ASSIGN_OR_RETURN(const Listing listing, client.List(commit));
  if (options.files == HubFiles::kModel && SelectsGguf(id, listing)) {
    return GgufRepo(id, cache, options).Fetch(client, commit, listing);
  }
  SPILLWAY_RETURN_IF_ERROR(DownloadSnapshot(cache, commit, listing, client, options));
  // The ref is written last, so that a failed update leaves it on the older, complete snapshot.
  SPILLWAY_RETURN_IF_ERROR(MoveRef(cache, id.revision, commit, listing, options));
  return ResolvedModel{.path = cache.Snapshot(commit)};
}

// For requests that a cached model can start without.
HubOptions WithShortTimeout(HubOptions options) {
  options.settings.stall_timeout =
      std::min(options.settings.stall_timeout, HubSettings().stall_timeout);
  return options;
}

// Checks a snapshot that came without a listing against the hub, and adds the small files that it
// lacks. If the hub is out of reach or the cache is read-only, the snapshot serves as it is.
absl::Status ConfirmSnapshot(const RepoId& id, const RepoCache& cache, const std::string& commit,
                             const HubOptions& given) {
  const HubOptions options = WithShortTimeout(given);
  if (!options.settings.offline) {
    HubClient client(id, options);
    if (const absl::StatusOr<Listing> listing = client.List(commit, /*retry=*/false);
        listing.ok()) {
      absl::Status status = DownloadSnapshot(cache, commit, *listing, client, options);
      if (cache.ReadListing(commit)) return status;
      if (IsCompleteSnapshot(cache, commit, *listing, options.files)) return absl::OkStatus();
    }
    SPILLWAY_RETURN_IF_ERROR(CheckNotCancelled(options));
  }
  NotifyUser(options, fmt::format("using the cached {0}, which may lack a chat template or other "
                                  "settings; `spillway pull {0}` makes sure",
                                  id.ToString()));
  return absl::OkStatus();
}

// hf_hub_download leaves GGUF files without a listing, and only that shows whether the repository
// has other weights, or a better fit.
std::optional<Listing> ListingOfGgufSnapshot(const RepoId& id, const RepoCache& cache,
                                             const std::string& commit, const HubOptions& options) {
  Listing present = cache.ListSnapshot(commit);
  if (!SelectsGguf(id, present)) return std::nullopt;
  if (!id.tag.empty() || options.settings.offline) return present;
  const HubOptions impatient = WithShortTimeout(options);
  absl::StatusOr<Listing> listing = HubClient(id, impatient).List(commit, /*retry=*/false);
  if (!listing.ok()) return present;
  cache.WriteListing(commit, *listing).IgnoreError();
  return *std::move(listing);
}

absl::StatusOr<std::optional<ResolvedModel>> FindInCache(const RepoId& id, const RepoCache& cache,
                                                         const HubOptions& options) {
  const std::optional<std::string> commit = cache.ReadRef(id.revision);
  if (!commit) return std::nullopt;
  ResolvedModel snapshot = {.path = cache.Snapshot(*commit)};
  const bool needs_weights = options.files == HubFiles::kModel;
  std::optional<Listing> listing = cache.ReadListing(*commit);
  if (!listing && needs_weights) listing = ListingOfGgufSnapshot(id, cache, *commit, options);
  if (!listing) {
    if (!LooksLikeCompleteSnapshot(cache, *commit, options.files)) return std::nullopt;
    SPILLWAY_RETURN_IF_ERROR(ConfirmSnapshot(id, cache, *commit, options));
    return snapshot;
  }
  if (needs_weights && SelectsGguf(id, *listing)) {
    return GgufRepo(id, cache, options).FindCached(*commit, *listing, /*last_resort=*/false);
  }
  if (needs_weights) SPILLWAY_RETURN_IF_ERROR(CheckNoAdapter(*listing));
  if (IsCompleteSnapshot(cache, *commit, *listing, options.files)) return snapshot;
  return std::nullopt;
}

// Fetching another of a repository's files moves the ref past a GGUF file that has changed since.
// Without the hub, the older copy is better than none, and so is one that seems too large.
absl::StatusOr<std::optional<ResolvedModel>> FindAnyCachedGguf(const RepoId& id,
                                                               const RepoCache& cache,
                                                               const HubOptions& options) {
  std::vector<std::string> commits;
  if (id.revision == "main") commits = cache.ListDetachedCommits();
  const std::optional<std::string> current = cache.ReadRef(id.revision);
  if (current) commits.insert(commits.begin(), *current);
  for (const std::string& commit : commits) {
    const Listing listing = cache.ReadListing(commit).value_or(cache.ListSnapshot(commit));
    if (!SelectsGguf(id, listing)) continue;
    SPILLWAY_ASSIGN_OR_RETURN(
        std::optional<ResolvedModel> found,
        GgufRepo(id, cache, options).FindCached(commit, listing, /*last_resort=*/true));
    if (!found) continue;
    if (commit != current) {
      NotifyUser(options, fmt::format("using an older copy of {0}; `spillway pull {0}` updates it",
                                      id.ToString()));
    }
    return found;
  }
  return std::nullopt;
}

absl::Status NotInCacheError(const RepoId& id, const RepoCache& cache, const HubOptions& options) {
  const std::optional<std::string> commit = cache.ReadRef(id.revision);
  const std::string tags =
      commit ? ListTags(ListGgufVariants(cache.ListSnapshot(*commit), id.name)) : "";
  return absl::NotFoundError(
      fmt::format("{} has no whole copy of {}; unset HF_HUB_OFFLINE to download it{}",
                  options.settings.cache.string(), id.ToString(),
                  tags.empty() ? "" : ", or use a cached tag: " + tags));
}

absl::StatusOr<ResolvedModel> ResolveRepo(const RepoId& id, const RepoCache& cache,
                                          const HubOptions& options) {
  SPILLWAY_ASSIGN_OR_RETURN(std::optional<ResolvedModel> found, FindInCache(id, cache, options));
  if (found) return *std::move(found);
  const bool offline = options.settings.offline;
  absl::StatusOr<ResolvedModel> pulled =
      offline ? NotInCacheError(id, cache, options) : PullRepo(id, cache, options);
  if (options.files == HubFiles::kModel && (offline || absl::IsUnavailable(pulled.status()))) {
    SPILLWAY_ASSIGN_OR_RETURN(found, FindAnyCachedGguf(id, cache, options));
    if (found) return *std::move(found);
  }
  return pulled;
}

bool NamesWeightsFile(const std::filesystem::path& path) {
  return !ContainerSuffixOf(path.string()).empty() || HasGgufSuffix(path.string());
}

absl::Status UnknownModelError(const std::string& model, const absl::Status& from_hub) {
  // "models/qwen" is a valid id too, but if a folder "models" exists it is more likely a mistyped
  // path.
  std::error_code error;
  if (std::filesystem::is_directory(
          std::filesystem::path(model.substr(0, model.find(':'))).parent_path(), error)) {
    return absl::NotFoundError(fmt::format(
        "no such file or folder: {0}; check the path, or for a hub model try `spillway pull {0}`",
        model));
  }
  return {from_hub.code(),
          fmt::format("{} is not a local file or folder, and {}", model, MessageOf(from_hub))};
}

}  // namespace

absl::StatusOr<ResolvedModel> ResolveModel(const std::string& model, const HubOptions& options) {
  const std::filesystem::path path = model;
  std::error_code error;
  if (std::filesystem::exists(path, error)) return ResolvedModel{.path = path};
  if (IsWebAddress(model)) {
    SPILLWAY_ASSIGN_OR_RETURN(const RepoId id, ParseHubAddress(model, options.settings.endpoint));
    SPILLWAY_ASSIGN_OR_RETURN(const RepoCache cache, FindRepoCache(id, options.settings));
    return ResolveRepo(id, cache, options);
  }
  const std::optional<RepoId> id = ParseRepoId(model);
  if (!id || NamesWeightsFile(model.substr(0, model.find(':')))) {
    if (error) {
      return InvalidArgument("cannot open {} ({}); check the path", model, error.message());
    }
    return absl::NotFoundError(fmt::format(
        "no such file or folder: {}; check the path, or give a hub id such as org/name", model));
  }

  SPILLWAY_ASSIGN_OR_RETURN(const RepoCache cache, FindRepoCache(*id, options.settings));
  absl::StatusOr<ResolvedModel> found = ResolveRepo(*id, cache, options);
  const bool unknown = absl::IsNotFound(found.status()) || absl::IsUnavailable(found.status());
  return unknown && !cache.Exists() ? UnknownModelError(model, found.status()) : found;
}

std::shared_ptr<const File> HoldIfCached(const std::filesystem::path& model,
                                         const HubSettings& settings) {
  std::error_code error;
  const std::string cache = std::filesystem::canonical(settings.cache, error);
  if (error || !std::filesystem::canonical(model, error).native().starts_with(cache + "/"))
    return nullptr;
  return std::make_shared<File>(Hold(model));
}

absl::StatusOr<std::filesystem::path> PullModel(const std::string& id, const HubOptions& options) {
  SPILLWAY_ASSIGN_OR_RETURN(const RepoId repo, ParseHubModel(id, options.settings.endpoint));
  if (options.settings.offline) {
    return absl::FailedPreconditionError("downloads are switched off; unset HF_HUB_OFFLINE");
  }
  SPILLWAY_ASSIGN_OR_RETURN(const RepoCache cache, FindRepoCache(repo, options.settings));
  SPILLWAY_ASSIGN_OR_RETURN(ResolvedModel model, PullRepo(repo, cache, options));
  return std::move(model.path);
}

}  // namespace spillway
