#include "engine/checkpoint/gguf/find_gguf.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/message_text.h"
#include "engine/checkpoint/gguf/gguf_checkpoint.h"
#include "engine/checkpoint/gguf/gguf_names.h"
#include "engine/checkpoint/weights_files.h"

namespace spillway {
namespace {

bool FileStartsWith(const std::filesystem::path& path, std::string_view start) {
  const auto file = WatchedFile::Open(path);
  std::string found(start.size(), '\0');
  return file.ok() && (*file)->Read(0, found.size(), found.data()).ok() && found == start;
}

// Many programs use the suffix .bin, so only a ZIP archive or a pickle counts as torch's.
bool HoldsOtherWeights(const std::filesystem::path& folder) {
  const absl::StatusOr<std::vector<WeightsFile>> files = ListWeightsFiles(folder);
  return files.ok() && std::ranges::any_of(*files, [](const WeightsFile& file) {
           if (file.is_safetensors()) return EntryExists(file.path);
           return FileStartsWith(file.path, "PK") || FileStartsWith(file.path, "\x80");
         });
}

// The last name stays, so that opening it says what is wrong.
template <typename Test>
void PassOver(std::set<std::string>& names, Test is_no_model) {
  for (auto name = names.begin(); name != names.end() && names.size() > 1;) {
    name = is_no_model(*name) ? names.erase(name) : std::next(name);
  }
}

absl::Status SeveralGgufModels(const std::filesystem::path& folder,
                               const std::set<std::string>& names) {
  constexpr size_t kMostListed = 12;
  std::string list;
  for (size_t listed = 0; const std::string& name : names) {
    list += (listed == 0 ? "" : ", ") + (listed < kMostListed ? Excerpt(name) : "...");
    if (listed++ == kMostListed) break;
  }
  return InvalidArgument("{} holds {} GGUF models ({}); give the path of one as --model",
                         folder.string(), names.size(), list);
}

}  // namespace

absl::StatusOr<std::optional<std::filesystem::path>> FindGgufModel(
    const std::filesystem::path& path) {
  using Found = std::optional<std::filesystem::path>;
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) {
    // Some programs store their models under a hash, with no suffix.
    if (!HasGgufSuffix(path.string()) && !FileStartsWith(path, "GGUF")) return Found();
    return Found(GgufPartNames(path.string()).front());
  }
  std::set<std::string> names;
  for (const std::filesystem::path& entry : ListFolder(path)) {
    const std::string name = entry.filename();
    if (!HasGgufSuffix(name) || name.starts_with('.')) continue;
    if (!std::filesystem::is_directory(entry, error)) names.insert(GgufPartNames(name).front());
  }
  if (names.empty() || HoldsOtherWeights(path)) return Found();
  PassOver(names, [](const std::string& name) { return !NamesGgufModel(name); });
  PassOver(names, [&](const std::string& name) {
    const absl::StatusOr<GgufPart> part = MapGgufPart(path / name);
    return part.ok() && DescribeGgufCompanion(part->header);
  });
  // A clone has a pointer for each model that was not pulled.
  PassOver(names,
           [&](const std::string& name) { return FileStartsWith(path / name, kLfsPointerStart); });
  if (names.size() > 1) return SeveralGgufModels(path, names);
  return Found(path / *names.begin());
}

}  // namespace spillway
