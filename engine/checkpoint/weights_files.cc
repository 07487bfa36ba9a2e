#include "engine/checkpoint/weights_files.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "base/file.h"
#include "base/message_text.h"
#include "engine/checkpoint/config_file.h"
#include "engine/checkpoint/weights_names.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

// "model-00001-of-00004.safetensors" is one of 4 shards with the stem "model".
struct NumberedShards {
  std::string stem;
  std::string_view suffix;
  int count = 0;

  [[nodiscard]] std::string Name(int number) const {
    return fmt::format("{}-{:05}-of-{:05}{}", stem, number, count, suffix);
  }
};

std::optional<NumberedShards> ParseShardName(std::string_view name) {
  const std::string_view suffix = ContainerSuffixOf(name);
  const size_t tail_size = std::string_view("-00001-of-00004").size() + suffix.size();
  if (name.size() < tail_size) return std::nullopt;
  NumberedShards shards{std::string(name.substr(0, name.size() - tail_size)), suffix};
  const char* tail = name.data() + shards.stem.size();
  int number = 0;
  std::from_chars(tail + 1, tail + 6, number);
  std::from_chars(tail + 10, tail + 15, shards.count);
  if (number < 1 || number > shards.count || shards.Name(number) != name) return std::nullopt;
  return shards;
}

// Checks only the name, since the files in the Hugging Face cache are links that lead out of the
// folder.
bool StaysInFolder(const std::string& name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::none_of(path.begin(), path.end(), [](const fs::path& part) { return part == ".."; });
}

absl::StatusOr<std::vector<WeightsFile>> ListIndexedFiles(const fs::path& index_path) {
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile index, ConfigFile::Read(index_path));
  const ConfigFile weight_map = index.Section("weight_map");
  std::map<std::string, std::vector<std::string>> shards;
  for (std::string& tensor : weight_map.Keys()) {
    std::vector<std::string>& tensors = shards[weight_map.String(tensor).value_or("")];
    tensors.push_back(std::move(tensor));
  }
  if (shards.empty()) index.Reject("weight_map", "lists no files; download the index again");
  std::vector<WeightsFile> files;
  for (auto& [name, tensors] : shards) {
    if (!StaysInFolder(name)) {
      index.Reject("weight_map", fmt::format("names \"{}\"; shards must lie in the model's folder",
                                             Excerpt(name)));
    }
    files.push_back({index_path.parent_path() / name, std::move(tensors)});
  }
  SPILLWAY_RETURN_IF_ERROR(index.status());
  return files;
}

absl::Status OtherContainer(const fs::path& path) {
  return InvalidArgument(
      "{} is not a .safetensors, .gguf, .bin, .pt or .pth file; use such a copy of the model",
      path.string());
}

absl::StatusOr<std::vector<WeightsFile>> ListCopy(const fs::path& entry) {
  const std::string name = entry.filename().string();
  if (ContainerSuffixOf(name).empty()) return OtherContainer(entry);
  if (name.ends_with(kShardIndexSuffix)) return ListIndexedFiles(entry);
  const std::optional<NumberedShards> shards = ParseShardName(name);
  if (!shards) return std::vector{WeightsFile{entry}};
  std::vector<WeightsFile> files;
  for (int number = 1; number <= shards->count; ++number) {
    files.push_back({entry.parent_path() / shards->Name(number)});
  }
  return files;
}

// Ranks the copies of the weights in a folder. The lowest rank is preferred.
int EntryRank(std::string_view name) {
  const int container = ContainerSuffixOf(name) == ".safetensors" ? 0 : 4;
  if (name == "model.safetensors" || name == "pytorch_model.bin") return container;
  if (name == "model.safetensors.index.json" || name == "pytorch_model.bin.index.json") {
    return container + 1;
  }
  // Meta and Mistral ship a second copy, with other tensor names.
  const int foreign = name.starts_with("consolidated") ? 8 : 0;
  return foreign + container + (name.ends_with(kShardIndexSuffix) ? 2 : 3);
}

absl::Status NoWeights(const fs::path& folder, const std::set<std::string>& names) {
  for (const std::string& name : names) {
    if (name.starts_with(kAdapterWeightsStart)) {
      return InvalidArgument("{} holds only an adapter; {}", folder.string(), kHowToMergeAdapter);
    }
    if (name.starts_with("ggml")) {
      return InvalidArgument("{} is for an early llama.cpp; use a GGUF or safetensors copy",
                             (folder / name).string());
    }
  }
  return absl::NotFoundError(
      fmt::format("{} holds no .safetensors file, no GGUF file and no torch weights; download them",
                  folder.string()));
}

// A set of numbered shards is listed once, under the name of the first.
absl::StatusOr<std::set<std::string>> FileNamesIn(const fs::path& folder) {
  std::error_code error;
  std::set<std::string> names;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    const std::optional<NumberedShards> shards = ParseShardName(name);
    names.insert(shards ? shards->Name(1) : name);
  }
  if (error) return InvalidArgument("cannot list {}: {}", folder.string(), error.message());
  return names;
}

absl::StatusOr<std::vector<WeightsFile>> ListBestCopy(const fs::path& folder) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::set<std::string> names, FileNamesIn(folder));
  std::map<int, std::vector<std::string>> by_rank;
  for (const std::string& name : names) {
    if (NamesModelWeights(name)) by_rank[EntryRank(name)].push_back(name);
  }
  // Quantizers often copy the dense model's index, whose shards are then all absent.
  std::vector<WeightsFile> absent;
  for (const auto& [rank, entries] : by_rank) {
    if (!absent.empty() && entries.front().starts_with("consolidated")) break;
    if (entries.size() > 1) {
      return InvalidArgument("{} holds {} sets of weights ({}); give the path of one as --model",
                             folder.string(), entries.size(), ListExamples(entries));
    }
    SPILLWAY_ASSIGN_OR_RETURN(std::vector<WeightsFile> files, ListCopy(folder / entries.front()));
    if (std::ranges::any_of(files, EntryExists, &WeightsFile::path)) return files;
    if (absent.empty()) absent = std::move(files);
  }
  if (absent.empty()) return NoWeights(folder, names);
  return absent;
}

}  // namespace

bool HoldsAdapter(const fs::path& folder) {
  return EntryExists(folder / kAdapterConfigName) &&
         std::ranges::any_of(
             FileNamesIn(folder).value_or(std::set<std::string>()),
             [](const std::string& name) { return name.starts_with(kAdapterWeightsStart); });
}

absl::StatusOr<std::vector<WeightsFile>> ListWeightsFiles(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error) ? ListBestCopy(path) : ListCopy(path);
}

}  // namespace spillway
