#include "engine/checkpoint/checkpoint.h"

#include <algorithm>

#include "base/message_text.h"
#include "base/parallel_for.h"
#include "engine/checkpoint/safetensors/safetensors.h"
#include "engine/checkpoint/torch/torch_file.h"
#include "engine/checkpoint/weights_files.h"

namespace spillway {
namespace {

absl::Status CheckAllPresent(const std::vector<WeightsFile>& files) {
  std::vector<std::string> missing;
  for (const WeightsFile& file : files) {
    std::error_code error;
    if (!std::filesystem::exists(file.path, error) && !error) {
      missing.push_back(file.path.filename());
    }
  }
  if (missing.empty()) return absl::OkStatus();
  return absl::NotFoundError(fmt::format(
      "{} lacks {} of {} ({}); download the model again", files.front().path.parent_path().string(),
      missing.size(), CountOf(files.size(), "weights file"), ListExamples(missing)));
}

// mixtral-offloading keeps each expert in a file of its own, under names like "w1.W_q" that only
// the index gives in full. Returns the missing prefix, or nothing if the shard's names are
// complete.
std::string ModulePrefix(const TensorMap& shard, const std::vector<std::string>& indexed_names) {
  const auto is_whole = [&](const std::string& name) { return shard.contains(name); };
  if (std::ranges::any_of(indexed_names, is_whole)) return "";
  for (const std::string_view name : indexed_names) {
    for (size_t dot = name.find('.'); dot < name.size(); dot = name.find('.', dot + 1)) {
      if (shard.contains(name.substr(dot + 1))) return std::string(name.substr(0, dot + 1));
    }
  }
  return "";
}

absl::StatusOr<TensorMap> ReadShard(const WeightsFile& file) {
  SPILLWAY_ASSIGN_OR_RETURN(TensorMap shard, file.is_safetensors() ? ReadSafetensors(file.path)
                                                                   : ReadTorchFile(file.path));
  const std::string prefix = ModulePrefix(shard, file.indexed_names);
  if (prefix.empty()) return shard;
  TensorMap renamed;
  for (auto& [name, tensor] : shard) renamed.emplace(prefix + name, std::move(tensor));
  return renamed;
}

}  // namespace

absl::StatusOr<TensorMap> ReadCheckpoint(const std::filesystem::path& path) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto files, ListWeightsFiles(path));
  SPILLWAY_RETURN_IF_ERROR(CheckAllPresent(files));
  // Some models have tens of thousands of tensors, whose headers take a noticeable time to parse.
  constexpr int kThreads = 4;
  std::vector<TensorMap> shards(files.size());
  const auto read = [&](size_t index, int /*thread*/) -> absl::Status {
    SPILLWAY_ASSIGN_OR_RETURN(shards[index], ReadShard(files[index]));
    return absl::OkStatus();
  };
  SPILLWAY_RETURN_IF_ERROR(ParallelFor(files.size(), kThreads, read));
  TensorMap tensors;
  for (size_t i = 0; i < files.size(); ++i) {
    TensorMap& shard = shards[i];
    tensors.merge(shard);
    if (!shard.empty()) {  // merging leaves behind the names that were taken
      return InvalidArgument(
          "{} repeats {} from another shard; download the model again, with its index",
          files[i].path.string(), Excerpt(shard.begin()->first));
    }
  }
  return tensors;
}

}  // namespace spillway
