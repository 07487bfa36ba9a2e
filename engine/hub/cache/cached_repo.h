#pragma once

// What the cache holds of a repository, whichever program fetched it.

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "engine/hub/listing.h"

namespace spillway {

// Everything below `folder` but its folders. It follows no link, so whatever it returns really lies
// there. `complete` is cleared if some part cannot be read.
std::set<std::filesystem::path> ListEntriesBelow(const std::filesystem::path& folder,
                                                 bool* complete = nullptr);

struct CachedFile {
  std::string commit;
  std::string name;            // in the repository
  std::filesystem::path path;  // in the snapshot, or of the unfinished download
  bool unfinished = false;
};

struct CachedRepo {
  static CachedRepo Read(const std::filesystem::path& cache, const std::string& name);

  // The names and sizes of the files of one commit, or of all if `commit` is empty.
  [[nodiscard]] Listing ListFiles(const std::string& commit) const;

  std::string name;
  std::filesystem::path folder;
  std::set<std::filesystem::path> entries;
  std::vector<CachedFile> files;
  std::map<std::string, std::string> refs;  // each revision's commit
};

struct CachedModel {
  std::string id;  // which names it to every command
  std::filesystem::path path;
  uint64_t bytes = 0;
  std::filesystem::file_time_type modified = std::filesystem::file_time_type::min();
  enum class State : uint8_t { kWhole, kPartial, kNoWeights } state = State::kWhole;
  bool in_use = false;
};

// One for each GGUF model and each other snapshot. A file that an update left unchanged counts
// once.
std::vector<CachedModel> ListCachedModels(const CachedRepo& repo);
// The names of the cache's model repositories, in order.
std::vector<std::string> ListCachedRepos(const std::filesystem::path& cache);

}  // namespace spillway
