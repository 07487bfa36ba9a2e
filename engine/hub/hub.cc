#include "engine/hub/hub.h"

#include <algorithm>
#include <optional>
#include <system_error>

#include "base/status.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/hub/cache/repo_cache.h"
#include "engine/hub/cache/snapshot.h"
#include "engine/hub/callbacks.h"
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

absl::StatusOr<std::filesystem::path> PullRepo(const RepoId& id, const RepoCache& cache,
                                               const HubOptions& options) {
  HubClient client(id, options);
  SPILLWAY_ASSIGN_OR_RETURN(const std::string commit, client.FindCommit());
  SPILLWAY_ASSIGN_OR_RETURN(const Listing listing, client.List(commit));
  SPILLWAY_RETURN_IF_ERROR(DownloadSnapshot(cache, commit, listing, client, options));
  // The ref is written last, so that a failed update leaves it on the older, complete snapshot.
  SPILLWAY_RETURN_IF_ERROR(cache.WriteRef(id.revision, commit));
  return cache.Snapshot(commit);
}

// Checks a snapshot that came without a listing against the hub, and adds the small files that it
// lacks. If the hub is out of reach or the cache is read-only, the snapshot serves as it is.
absl::Status ConfirmSnapshot(const RepoId& id, const RepoCache& cache, const std::string& commit,
                             HubOptions options) {
  if (!options.settings.offline) {
    options.settings.stall_timeout =
        std::min(options.settings.stall_timeout, HubSettings().stall_timeout);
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

absl::StatusOr<std::filesystem::path> ResolveRepo(const RepoId& id, const RepoCache& cache,
                                                  const HubOptions& options) {
  if (const std::optional<std::string> commit = cache.ReadRef(id.revision)) {
    if (const std::optional<Listing> listing = cache.ReadListing(*commit)) {
      if (options.files == HubFiles::kModel) SPILLWAY_RETURN_IF_ERROR(CheckNoAdapter(*listing));
      if (IsCompleteSnapshot(cache, *commit, *listing, options.files))
        return cache.Snapshot(*commit);
    } else if (LooksLikeCompleteSnapshot(cache, *commit, options.files)) {
      SPILLWAY_RETURN_IF_ERROR(ConfirmSnapshot(id, cache, *commit, options));
      return cache.Snapshot(*commit);
    }
  }
  if (options.settings.offline) {
    return absl::NotFoundError(
        fmt::format("{} has no whole copy of {}; unset HF_HUB_OFFLINE to download it",
                    options.settings.cache.string(), id.ToString()));
  }
  return PullRepo(id, cache, options);
}

bool NamesWeightsFile(const std::filesystem::path& path) {
  return !ContainerSuffixOf(path.string()).empty() || path.extension() == ".gguf";
}

absl::Status UnknownModelError(const std::string& model, const absl::Status& from_hub) {
  // "models/qwen" is a valid id too, but if a folder "models" exists it is more likely a mistyped
  // path.
  std::error_code error;
  if (std::filesystem::is_directory(std::filesystem::path(model).parent_path(), error)) {
    return absl::NotFoundError(fmt::format(
        "no such file or folder: {0}; check the path, or for a hub model try `spillway pull {0}`",
        model));
  }
  return {from_hub.code(),
          fmt::format("{} is not a local file or folder, and {}", model, MessageOf(from_hub))};
}

}  // namespace

absl::StatusOr<std::filesystem::path> ResolveModel(const std::string& model,
                                                   const HubOptions& options) {
  std::filesystem::path path = model;
  std::error_code error;
  if (std::filesystem::exists(path, error)) return path;
  const std::optional<RepoId> id = ParseRepoId(model);
  if (!id || NamesWeightsFile(path)) {
    if (error) {
      return InvalidArgument("cannot open {} ({}); check the path", model, error.message());
    }
    return absl::NotFoundError(fmt::format(
        "no such file or folder: {}; check the path, or give a hub id such as org/name", model));
  }

  SPILLWAY_ASSIGN_OR_RETURN(const RepoCache cache, FindRepoCache(*id, options.settings));
  absl::StatusOr<std::filesystem::path> folder = ResolveRepo(*id, cache, options);
  const bool unknown = absl::IsNotFound(folder.status()) || absl::IsUnavailable(folder.status());
  return unknown && !cache.Exists() ? UnknownModelError(model, folder.status()) : folder;
}

absl::StatusOr<std::filesystem::path> PullModel(const std::string& id, const HubOptions& options) {
  const std::optional<RepoId> repo = ParseRepoId(id);
  if (!repo) return InvalidArgument("{} is not a hub id; write org/name or org/name@revision", id);
  if (options.settings.offline) {
    return absl::FailedPreconditionError("downloads are switched off; unset HF_HUB_OFFLINE");
  }
  SPILLWAY_ASSIGN_OR_RETURN(const RepoCache cache, FindRepoCache(*repo, options.settings));
  return PullRepo(*repo, cache, options);
}

}  // namespace spillway
