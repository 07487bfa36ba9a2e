#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <set>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/message_text.h"
#include "base/sizes.h"
#include "engine/experts/disk/expert_folder.h"
#include "engine/hub/address.h"
#include "engine/hub/cache/cache_io.h"
#include "engine/hub/cache/removal.h"
#include "engine/hub/hub.h"
#include "server/cli/console.h"
#include "server/cli/loading/model_flags.h"
#include "server/cli/storage/storage_commands.h"
#include "server/cli/terminal.h"

namespace spillway {
namespace {

absl::Status ExpertsInUse(const std::filesystem::path& path) {
  return absl::FailedPreconditionError(
      fmt::format("another process is using {}; stop it first", path.string()));
}

absl::Status RemoveExpertFile(const std::filesystem::path& path) {
  File file;
  std::error_code error = file.OpenRegular(path, O_RDONLY | O_NOFOLLOW);
  if (!error && file.TryLock() == kLockedElsewhere) return ExpertsInUse(path);
  if (!error) std::filesystem::remove(path, error);
  if (!error || error == std::errc::no_such_file_or_directory) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("cannot delete {} ({}); check who owns it", path.string(), error.message()));
}

// For loading, a link to any of a repository's files or pages stands for all of the repository.
bool IsWiderThanAddress(const RepoId& id, std::string_view address) {
  if (!IsWebAddress(address) || !id.tag.empty()) return false;
  address = address.substr(0, address.find_first_of("?#"));
  address = address.substr(0, address.find_last_not_of('/') + 1);
  if (!id.names_revision) return !address.ends_with("/" + id.name);
  return !address.ends_with("/" + id.revision) && !address.ends_with("@" + id.revision);
}

class RemovalList {
 public:
  explicit RemovalList(const std::filesystem::path& expert_folder)
      : stored_experts_(ListExpertFiles(expert_folder)) {}

  absl::Status Add(const std::string& name) {
    for (const StoredExperts& file : stored_experts_) {
      if (name == file.path.filename() || name == file.path) return AddExperts(file.path);
    }
    if (EntryExists(name)) {
      return InvalidArgument(
          "{} is a local path, which rm never deletes; give a name that `spillway list` shows, "
          "with hf:// before it if it is a path too",
          Excerpt(name));
    }
    SPILLWAY_ASSIGN_OR_RETURN(const RepoId id, ParseHubModel(name, hub_.endpoint));
    if (IsWiderThanAddress(id, name)) {
      return InvalidArgument(
          "the address names only a part of {}; give a name that `spillway list` shows", id.name);
    }
    SPILLWAY_ASSIGN_OR_RETURN(Removal removal, Removal::Plan(hub_.cache, id));
    Describe(id, removal);
    // Nothing can use an expert file once its weights are gone.
    const auto goes = [&](const auto& weights) { return removal.doomed().contains(weights); };
    for (const StoredExperts& file : stored_experts_) {
      if (std::ranges::any_of(file.weights, goes)) SPILLWAY_RETURN_IF_ERROR(AddExperts(file.path));
    }
    models_.emplace_back(id.ToString(), std::move(removal));
    return absl::OkStatus();
  }

  [[nodiscard]] const std::string& description() const { return description_; }

  absl::Status Run() {
    for (auto& [name, removal] : models_) {
      SPILLWAY_RETURN_IF_ERROR(removal.Run());
      WriteNow(stdout, fmt::format("deleted {}\n", name));
    }
    for (const std::filesystem::path& path : experts_) {
      SPILLWAY_RETURN_IF_ERROR(RemoveExpertFile(path));
      WriteNow(stdout, WithoutControls(fmt::format("deleted {}\n", path.filename().string())));
    }
    return absl::OkStatus();
  }

 private:
  void Describe(const RepoId& id, const Removal& removal) {
    description_ +=
        fmt::format("\n  {}, which frees {}", id.ToString(), FormatBytes(removal.bytes()));
    if (id.tag.empty()) {
      for (const CachedModel& model : ListCachedModels(CachedRepo::Read(hub_.cache, id.name))) {
        const bool goes = !id.names_revision || removal.doomed().contains(model.path);
        if (goes && model.id != id.name) description_ += "\n    including " + model.id;
      }
    }
    for (const std::filesystem::path& path : removal.subjects())
      description_ += "\n    " + path.string();
  }

  absl::Status AddExperts(const std::filesystem::path& path) {
    if (IsHeld(path)) return ExpertsInUse(path);
    if (!experts_.insert(path).second) return absl::OkStatus();
    std::error_code error;
    const size_t bytes = std::filesystem::file_size(path, error);
    description_ += fmt::format("\n  an expert file, which frees {}\n    {}",
                                FormatBytes(error ? 0 : bytes), path.string());
    return absl::OkStatus();
  }

  HubSettings hub_ = HubSettings::FromEnvironment();
  std::vector<StoredExperts> stored_experts_;
  std::vector<std::pair<std::string, Removal>> models_;
  std::set<std::filesystem::path> experts_;
  std::string description_ = "This will delete:";
};

absl::Status ConfirmRemoval() {
  if (isatty(STDIN_FILENO) == 0) {
    return InvalidArgument("nothing was deleted, since there is no terminal to ask on; add --yes");
  }
  WriteNow(stderr, "Delete? [y/N] ");
  std::string answer;
  if (!std::getline(std::cin, answer)) WriteNow(stderr, "\n");
  absl::StripAsciiWhitespace(&answer);
  absl::AsciiStrToLower(&answer);
  if (answer == "y" || answer == "yes") return absl::OkStatus();
  return absl::CancelledError("nothing was deleted");
}

}  // namespace

absl::Status RunRemove(const RemoveFlags& flags) {
  RemovalList list(ExpertFolderOr(flags.expert_folder));
  for (const std::string& name : flags.names) SPILLWAY_RETURN_IF_ERROR(list.Add(name));
  TellUser(WithoutControls(list.description()));
  if (!flags.yes) SPILLWAY_RETURN_IF_ERROR(ConfirmRemoval());
  return list.Run();
}

}  // namespace spillway
