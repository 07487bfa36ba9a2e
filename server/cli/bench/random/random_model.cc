#include "server/cli/bench/random/random_model.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/message_text.h"
#include "base/parallel_for.h"
#include "base/sizes.h"
#include "engine/quantize/output/output_file.h"
#include "server/cli/bench/random/random_parts.h"

namespace spillway {
namespace {

constexpr double kMaxSkew = 4;

std::vector<std::string> NamesIn(const auto& table) {
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const auto& row : table) names.emplace_back(row.name);
  return names;
}

template <typename Row>
absl::StatusOr<Row> FindRow(std::span<const Row> table, std::string_view kind,
                            std::string_view name) {
  std::string known;
  for (const Row& row : table) {
    if (row.name == name) return row;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", row.name);
  }
  return InvalidArgument("there is no {} \"{}\"; choose from {}", kind, Excerpt(name), known);
}

absl::Status CheckSkew(double skew, const RandomShape& shape) {
  if (std::isnan(skew) || skew < 0 || skew > kMaxSkew) {
    return InvalidArgument("the skew cannot be {}; give a number from 0 to {}", skew, kMaxSkew);
  }
  if (skew == 0 || shape.experts.count > 0) return absl::OkStatus();
  return InvalidArgument("the shape {} has no experts; leave out the skew", shape.name);
}

// A file of the model's folder, and how to write it.
struct PlannedFile {
  std::string name;
  std::function<absl::Status(const std::filesystem::path&)> write;
};

PlannedFile TextFile(std::string name, std::string text) {
  return {std::move(name), [text = std::move(text)](const std::filesystem::path& path) {
            return WriteTextFile(path, text);
          }};
}

// Adds the shards and their index, and returns the tensors' bytes.
size_t PlanShards(std::vector<Shard> shards, std::vector<PlannedFile>& files) {
  nlohmann::json index;
  size_t bytes = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    for (const TensorToWrite& tensor : shards[i]) {
      index["weight_map"][tensor.name] = name;
      bytes += tensor.bytes();
    }
    files.push_back({name, [shard = std::move(shards[i])](const std::filesystem::path& path) {
                       return WriteSafetensors(path, shard);
                     }});
  }
  index["metadata"]["total_size"] = bytes;
  files.push_back(TextFile("model.safetensors.index.json", index.dump(2)));
  return bytes;
}

absl::Status PrepareEmptyFolder(const std::filesystem::path& folder, size_t bytes) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  const bool empty = !error && std::filesystem::is_empty(folder, error);
  if (error) {
    return InvalidArgument("cannot use {}: {}; choose another folder", folder.string(),
                           error.message());
  }
  if (!empty) return InvalidArgument("{} is not empty; choose a new folder", folder.string());
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  if (error || space.capacity == 0 || space.available >= bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      fmt::format("the model takes {} and {} has {} free; choose another folder",
                  FormatBytes(bytes), folder.string(), FormatBytes(space.available)));
}

// Writes all the files or, after a failure, removes those that it wrote.
absl::Status WriteAllOrNone(const std::filesystem::path& folder,
                            const std::vector<PlannedFile>& files, int threads) {
  std::vector<uint8_t> written(files.size());
  absl::Status status = ParallelFor(files.size(), threads, [&](size_t i, int /*thread*/) {
    absl::Status result = files[i].write(folder / files[i].name);
    written[i] = result.ok();
    return result;
  });
  for (size_t i = 0; i < files.size() && !status.ok(); ++i) {
    std::error_code ignored;
    if (written[i] != 0) std::filesystem::remove(folder / files[i].name, ignored);
  }
  return status;
}

}  // namespace

std::vector<std::string> RandomModelShapes() { return NamesIn(RandomShapes()); }

std::vector<std::string> RandomModelFormats() { return NamesIn(RandomFormats()); }

absl::StatusOr<size_t> WriteRandomModel(const std::filesystem::path& folder,
                                        const RandomModelOptions& options) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto shape, FindRow(RandomShapes(), "shape", options.shape));
  SPILLWAY_ASSIGN_OR_RETURN(const auto format, FindRow(RandomFormats(), "format", options.format));
  SPILLWAY_RETURN_IF_ERROR(CheckSkew(options.skew, shape));
  std::vector<PlannedFile> files;
  const size_t bytes = PlanShards(
      PlanRandomWeights(shape, format, options.seed, static_cast<float>(options.skew)), files);
  SPILLWAY_RETURN_IF_ERROR(PrepareEmptyFolder(folder, bytes));

  SyntheticTokenizer tokenizer = MakeSyntheticTokenizer(shape.vocab_size);
  const nlohmann::json generation = {{"do_sample", true}, {"eos_token_id", tokenizer.end_token}};
  files.push_back(TextFile("tokenizer.json", std::move(tokenizer.tokenizer_json)));
  files.push_back(TextFile("tokenizer_config.json", std::move(tokenizer.config_json)));
  files.push_back(TextFile("generation_config.json", generation.dump(2)));
  files.push_back(TextFile("config.json", RandomModelConfig(shape, format, tokenizer.end_token)));
  SPILLWAY_RETURN_IF_ERROR(WriteAllOrNone(folder, files, options.threads));
  return bytes;
}

}  // namespace spillway
