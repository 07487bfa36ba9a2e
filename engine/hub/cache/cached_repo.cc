#include "engine/hub/cache/cached_repo.h"

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "engine/hub/cache/cache_io.h"
#include "engine/hub/cache/repo_cache.h"
#include "engine/hub/cache/snapshot.h"
#include "engine/hub/gguf/gguf_variants.h"
#include "engine/hub/names.h"
#include "engine/hub/selection.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

uint64_t SizeOrZero(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? 0 : size;
}

// Only a commit's listing tells which file an unfinished download belongs to.
void AddUnfinishedFiles(const RepoCache& cache, const std::string& commit, CachedRepo& repo) {
  for (const auto& [name, listed] : cache.ReadListing(commit).value_or(Listing())) {
    // huggingface_hub may put a random part between the hash and the suffix.
    const std::string start = cache.Blob(listed).string() + ".";
    for (auto entry = repo.entries.lower_bound(start);
         entry != repo.entries.end() && entry->native().starts_with(start); ++entry) {
      if (entry->extension() != ".incomplete" ||
          repo.entries.contains(cache.Snapshot(commit) / name))
        continue;
      repo.files.push_back({commit, name, *entry, /*unfinished=*/true});
    }
  }
}

// Returns each commit with the revision that names it best, starting with main's.
std::vector<std::pair<std::string, std::string>> NameCommits(const CachedRepo& repo) {
  std::vector<std::pair<std::string, std::string>> commits;
  const auto add = [&](const std::string& commit, const std::string& revision) {
    const auto is_it = [&](const auto& known) { return known.first == commit; };
    if (std::ranges::none_of(commits, is_it)) commits.emplace_back(commit, revision);
  };
  if (const auto main = repo.refs.find("main"); main != repo.refs.end()) add(main->second, "main");
  for (const auto& [revision, commit] : repo.refs) add(commit, revision);
  for (const CachedFile& file : repo.files) add(file.commit, file.commit);
  return commits;
}

class ModelLister {
 public:
  explicit ModelLister(const CachedRepo& repo)
      : repo_(repo),
        cache_(repo.folder.parent_path(), repo.name),
        all_variants_(ListGgufVariants(repo.ListFiles(""), repo.name)) {}

  std::vector<CachedModel> List() && {
    for (const auto& [commit, revision] : NameCommits(repo_)) AddCommit(commit, revision);
    if (models_.empty()) {
      models_.push_back(
          {.id = repo_.name, .path = repo_.folder, .state = CachedModel::State::kPartial});
      for (const fs::path& entry : repo_.entries) Count(entry, models_.back());
    }
    return std::move(models_);
  }

 private:
  void AddCommit(const std::string& commit, const std::string& revision) {
    using enum CachedModel::State;
    const fs::path snapshot = cache_.Snapshot(commit);
    Listing rest = repo_.ListFiles(commit);
    const std::vector<GgufVariant> variants = ListGgufVariants(rest, repo_.name);
    for (const GgufVariant& variant : variants) {
      const std::string tag = variant.draft ? variant.name : TagOfVariant(all_variants_, variant);
      Add({.id = RepoId{repo_.name, revision, tag}.ToString(),
           .path = snapshot / variant.files.front(),
           .state = variant.whole ? kWhole : kPartial},
          commit, {variant.files.begin(), variant.files.end()});
      for (const std::string& name : variant.files) rest.erase(name);
    }
    const bool has_weights = HasTensorFiles(rest);
    if (rest.empty() || (!variants.empty() && !has_weights)) return;
    CachedModel model{.id = RepoId{repo_.name, revision}.ToString(), .path = snapshot};
    if (!IsCompleteSnapshot(cache_, commit, cache_.ReadListing(commit).value_or(rest),
                            HubFiles::kModel)) {
      model.state = has_weights ? kPartial : kNoWeights;
    }
    std::set<std::string> names;
    for (const auto& [name, listed] : rest) names.insert(name);
    Add(std::move(model), commit, names);
  }

  void Add(CachedModel model, const std::string& commit, const std::set<std::string>& names) {
    const size_t known = seen_.size();
    for (const CachedFile& file : repo_.files) {
      if (file.commit != commit || !names.contains(file.name)) continue;
      std::error_code error;
      seen_.insert(fs::canonical(file.path, error));
      if (file.unfinished || error) model.state = CachedModel::State::kPartial;
      Count(file.path, model);
    }
    const bool is_named =
        std::ranges::any_of(repo_.refs, [&](const auto& ref) { return ref.second == commit; });
    if (!is_named && seen_.size() == known) return;
    model.in_use = IsHeld(model.path);
    models_.push_back(std::move(model));
  }

  static void Count(const fs::path& path, CachedModel& model) {
    std::error_code error;
    model.bytes += SizeOrZero(path);
    model.modified = std::max(model.modified, fs::last_write_time(path, error));
  }

  const CachedRepo& repo_;
  RepoCache cache_;
  std::vector<GgufVariant> all_variants_;
  std::set<fs::path> seen_;
  std::vector<CachedModel> models_;
};

}  // namespace

std::set<fs::path> ListEntriesBelow(const fs::path& folder, bool* complete) {
  std::set<fs::path> entries;
  for (std::vector<fs::path> waiting = {folder}; !waiting.empty();) {
    std::error_code error;
    fs::directory_iterator entry(waiting.back(), error);
    waiting.pop_back();
    for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
      std::error_code gone;
      if (fs::is_directory(entry->symlink_status(gone))) {
        waiting.push_back(entry->path());
      } else {
        entries.insert(entry->path());
      }
    }
    if (error && complete != nullptr) *complete = false;
  }
  return entries;
}

CachedRepo CachedRepo::Read(const fs::path& cache, const std::string& name) {
  const RepoCache layout(cache, name);
  CachedRepo repo{
      .name = name, .folder = layout.folder(), .entries = ListEntriesBelow(layout.folder())};
  for (const fs::path& entry : repo.entries) {
    const std::string path = entry.lexically_relative(repo.folder);
    const std::string part = path.substr(0, path.find('/'));
    const std::string rest = path.substr(path.find('/') + 1);
    const size_t slash = rest.find('/');
    if (part == "snapshots" && slash != std::string::npos) {
      repo.files.push_back({rest.substr(0, slash), rest.substr(slash + 1), entry});
    } else if (part == "refs") {
      if (const std::optional<std::string> commit = layout.ReadRef(rest)) repo.refs[rest] = *commit;
    } else if (part == "trees") {
      AddUnfinishedFiles(layout, entry.stem(), repo);
    }
  }
  return repo;
}

Listing CachedRepo::ListFiles(const std::string& commit) const {
  Listing listing;
  for (const CachedFile& file : files) {
    if (commit.empty() || file.commit == commit) listing[file.name].size = SizeOrZero(file.path);
  }
  return listing;
}

std::vector<CachedModel> ListCachedModels(const CachedRepo& repo) {
  return ModelLister(repo).List();
}

std::vector<std::string> ListCachedRepos(const fs::path& cache) {
  constexpr std::string_view kPrefix = "models--";
  std::vector<std::string> names;
  for (const fs::path& folder : ListFolder(cache)) {
    const std::string stored = folder.filename();
    std::error_code error;
    if (!stored.starts_with(kPrefix) || !fs::is_directory(folder, error)) continue;
    const std::string name = absl::StrReplaceAll(stored.substr(kPrefix.size()), {{"--", "/"}});
    if (ParseRepoId(name).value_or(RepoId()).name == name && !name.empty()) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace spillway
