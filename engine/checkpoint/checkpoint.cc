#include "engine/checkpoint/checkpoint.h"

#include "engine/checkpoint/examples.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/weights_files.h"

namespace spillway {
namespace {

absl::Status CheckAllPresent(const std::vector<std::filesystem::path>& files) {
  std::vector<std::string> missing;
  for (const std::filesystem::path& file : files) {
    std::error_code error;
    if (!std::filesystem::exists(file, error) && !error) missing.push_back(file.filename());
  }
  if (missing.empty()) return absl::OkStatus();
  return absl::NotFoundError(fmt::format(
      "{} lacks {} of {} ({}); download the model again", files.front().parent_path().string(),
      missing.size(), CountOf(files.size(), "weights file"), ListExamples(missing)));
}

}  // namespace

absl::StatusOr<TensorMap> ReadCheckpoint(const std::filesystem::path& path) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto files, ListWeightsFiles(path));
  SPILLWAY_RETURN_IF_ERROR(CheckAllPresent(files));
  TensorMap tensors;
  for (const std::filesystem::path& file : files) {
    SPILLWAY_ASSIGN_OR_RETURN(TensorMap shard, ReadSafetensors(file));
    if (shard.contains("w1.W_q")) {  // each expert's file has these same names
      return InvalidArgument(
          "{} is saved HQQ for mixtral-offloading; use a GPTQ, AWQ GEMM or dense copy of the model",
          file.string());
    }
    tensors.merge(shard);
    if (!shard.empty()) {  // merging leaves behind the names that were taken
      return InvalidArgument("{} repeats {} from another shard; download the model again",
                             file.string(), Excerpt(shard.begin()->first));
    }
  }
  return tensors;
}

}  // namespace spillway
