#include "engine/checkpoint/weights_files.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <set>
#include <string>

#include "engine/checkpoint/config_file.h"
#include "engine/checkpoint/examples.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWeightsSuffix = ".safetensors";
constexpr std::string_view kIndexSuffix = ".safetensors.index.json";

// "model-00001-of-00004.safetensors" is one of 4 shards with the stem "model".
struct NumberedShards {
  std::string stem;
  int count = 0;

  [[nodiscard]] std::string Name(int number) const {
    return fmt::format("{}-{:05}-of-{:05}{}", stem, number, count, kWeightsSuffix);
  }
};

std::optional<NumberedShards> ParseShardName(std::string_view name) {
  constexpr std::string_view kTail = "-00001-of-00004.safetensors";
  if (name.size() < kTail.size()) return std::nullopt;
  NumberedShards shards{std::string(name.substr(0, name.size() - kTail.size()))};
  const char* tail = name.data() + shards.stem.size();
  int number = 0;
  std::from_chars(tail + 1, tail + 6, number);
  std::from_chars(tail + 10, tail + 15, shards.count);
  if (number < 1 || number > shards.count || shards.Name(number) != name) return std::nullopt;
  return shards;
}

// Judges the name alone: the hub's cache is made of links that lead out of the folder.
bool StaysInFolder(const std::string& name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::none_of(path.begin(), path.end(), [](const fs::path& part) { return part == ".."; });
}

absl::StatusOr<std::vector<fs::path>> ListIndexedFiles(const fs::path& index_path) {
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile index, ConfigFile::Read(index_path));
  const ConfigFile weight_map = index.Section("weight_map");
  std::set<std::string> names;
  for (const std::string& tensor : weight_map.Keys()) {
    names.insert(weight_map.String(tensor).value_or(""));
  }
  if (names.empty()) index.Reject("weight_map", "lists no files; download the index again");
  std::vector<fs::path> files;
  for (const std::string& name : names) {
    if (!StaysInFolder(name)) {
      index.Reject("weight_map", fmt::format("names \"{}\"; shards must lie in the model's folder",
                                             Excerpt(name)));
    }
    files.push_back(index_path.parent_path() / name);
  }
  SPILLWAY_RETURN_IF_ERROR(index.status());
  return files;
}

absl::Status OtherContainer(const fs::path& path) {
  return InvalidArgument("{} is not a .safetensors file; use a safetensors copy of the model",
                         path.string());
}

absl::StatusOr<std::vector<fs::path>> ListCopy(const fs::path& entry) {
  const std::string name = entry.filename().string();
  if (name.ends_with(kIndexSuffix)) return ListIndexedFiles(entry);
  if (!name.ends_with(kWeightsSuffix)) return OtherContainer(entry);
  const std::optional<NumberedShards> shards = ParseShardName(name);
  if (!shards) return std::vector{entry};
  std::vector<fs::path> files;
  for (int number = 1; number <= shards->count; ++number) {
    files.push_back(entry.parent_path() / shards->Name(number));
  }
  return files;
}

// Lower is better, and nothing means that the file is no entry to a copy of the weights.
std::optional<int> EntryRank(std::string_view name) {
  const bool is_index = name.ends_with(kIndexSuffix);
  if (!is_index && !name.ends_with(kWeightsSuffix)) return std::nullopt;
  if (name.starts_with('.') || name.starts_with("adapter_model")) return std::nullopt;
  if (name == "model.safetensors") return 0;
  if (name == "model.safetensors.index.json") return 1;
  // Mistral's second copy, under other tensor names.
  if (name.starts_with("consolidated")) return is_index ? 4 : 5;
  return is_index ? 2 : 3;
}

absl::Status NoWeights(const fs::path& folder, const std::set<std::string>& names) {
  constexpr std::array kOtherContainers = {".bin", ".pt", ".pth", ".gguf"};
  for (const std::string& name : names) {
    if (name.starts_with("adapter_model")) {
      return InvalidArgument("{} holds only an adapter; merge it into its base model first",
                             folder.string());
    }
    const auto is_suffix = [&](const char* suffix) { return name.ends_with(suffix); };
    if (std::ranges::any_of(kOtherContainers, is_suffix)) return OtherContainer(folder / name);
  }
  return absl::NotFoundError(
      fmt::format("{} holds no .safetensors file; download the weights", folder.string()));
}

absl::StatusOr<fs::path> ChooseEntry(const fs::path& folder) {
  std::error_code error;
  std::set<std::string> names;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    const std::optional<NumberedShards> shards = ParseShardName(name);
    names.insert(shards ? shards->Name(1) : name);
  }
  if (error) return InvalidArgument("cannot list {}: {}", folder.string(), error.message());

  std::map<int, std::vector<std::string>> by_rank;
  for (const std::string& name : names) {
    if (const std::optional<int> rank = EntryRank(name)) by_rank[*rank].push_back(name);
  }
  if (by_rank.empty()) return NoWeights(folder, names);
  const std::vector<std::string>& best = by_rank.begin()->second;
  if (best.size() == 1) return folder / best.front();
  return InvalidArgument("{} holds {} sets of weights ({}); give the path of one as --model",
                         folder.string(), best.size(), ListExamples(best));
}

}  // namespace

absl::StatusOr<std::vector<fs::path>> ListWeightsFiles(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return ListCopy(path);
  SPILLWAY_ASSIGN_OR_RETURN(const fs::path entry, ChooseEntry(path));
  return ListCopy(entry);
}

}  // namespace spillway
