#include "engine/experts/disk/expert_folder.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <sstream>

#include "base/file.h"
#include "engine/experts/disk/expert_file.h"
#include "engine/experts/disk/expert_file_format.h"

namespace spillway {
namespace {

// No path can contain this character.
constexpr char kOriginSeparator = '\0';

bool HasExpertFileName(const std::filesystem::path& path, std::string_view suffix) {
  std::string pattern = "?*-";
  for (int digit = 0; digit < 16; ++digit) pattern += "[0-9a-f]";
  pattern += suffix;
  return fnmatch(pattern.c_str(), path.filename().c_str(), 0) == 0;
}

bool AnyWeightsChanged(const std::string& origin) {
  std::istringstream fields(origin);
  const auto next = [&](std::string& field) {
    return static_cast<bool>(std::getline(fields, field, kOriginSeparator));
  };
  std::string skipped;
  next(skipped);  // the name
  next(skipped);  // the fingerprint
  for (std::string path, stamp; next(path) && next(stamp);) {
    struct stat facts = {};
    // Weights that this user may not access can still exist for another user.
    if (stat(path.c_str(), &facts) == 0 ? FileStamp(facts) != stamp : errno == ENOENT) return true;
  }
  return false;
}

bool IsStale(const std::filesystem::path& path) {
  const std::optional<ExpertFileLabel> label = ReadExpertFileLabel(path);
  if (!label || label->version > kExpertFileVersion) return false;
  if (label->version < kExpertFileVersion) {
    return path.native().ends_with(ExpertFileEnding(label->origin));
  }
  return path.filename() == ExpertFileNameFor(label->origin) && AnyWeightsChanged(label->origin);
}

}  // namespace

std::string OriginOfExperts(std::string_view model_name, const ModelSource& model) {
  std::string origin = std::string(model_name) + kOriginSeparator + model.Fingerprint();
  for (const auto& file : model.files()) {
    std::error_code error;
    const std::filesystem::path path = std::filesystem::canonical(file->path(), error);
    origin += kOriginSeparator + path.string() + kOriginSeparator + file->stamp();
  }
  return origin;
}

std::filesystem::path ExpertFileNameFor(std::string_view origin) {
  return ExpertFileName(origin.substr(0, origin.find(kOriginSeparator)), origin);
}

std::vector<StoredExperts> ListExpertFiles(const std::filesystem::path& folder) {
  std::vector<StoredExperts> files;
  for (const std::filesystem::path& path : ListFolder(folder)) {
    std::error_code error;
    if (!is_regular_file(std::filesystem::symlink_status(path, error))) continue;
    if (HasExpertFileName(path, ".experts.partial")) files.push_back({path});
    if (!HasExpertFileName(path, ".experts")) continue;
    const std::optional<ExpertFileLabel> label = ReadExpertFileLabel(path);
    if (!label) continue;
    StoredExperts& file = files.emplace_back(StoredExperts{path});
    std::istringstream fields(label->origin);
    std::getline(fields, file.model, kOriginSeparator);
    // After the name, a fingerprint or a stamp comes before each path.
    for (std::string skipped, weights; std::getline(fields, skipped, kOriginSeparator) &&
                                       std::getline(fields, weights, kOriginSeparator);) {
      file.weights.emplace_back(weights);
    }
  }
  std::ranges::sort(files, {}, &StoredExperts::path);
  return files;
}

void RemoveStaleExpertFiles(const std::filesystem::path& folder) {
  for (const std::filesystem::path& path : ListFolder(folder)) {
    const bool partial = HasExpertFileName(path, ".experts.partial");
    if (!partial && !HasExpertFileName(path, ".experts")) continue;
    File file;
    if (file.OpenRegular(path, O_RDWR | O_NOFOLLOW)) continue;
    if ((partial || IsStale(path)) && !file.TryLock()) file.Remove();
  }
}

}  // namespace spillway
