#include "server/cli/bench/random/random_model.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "base/message_text.h"
#include "base/parallel_for.h"
#include "base/sizes.h"
#include "engine/quantize/output/output_file.h"
#include "server/cli/bench/random/random_gguf.h"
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

void PlanTextFiles(const RandomShape& shape, const RandomFormat& format,
                   std::vector<PlannedFile>& files) {
  SyntheticTokenizer tokenizer = MakeSyntheticTokenizer(shape.vocab_size);
  const nlohmann::json generation = {{"do_sample", true}, {"eos_token_id", tokenizer.end_token}};
  files.push_back(TextFile("tokenizer.json", std::move(tokenizer.tokenizer_json)));
  files.push_back(TextFile("tokenizer_config.json", std::move(tokenizer.config_json)));
  files.push_back(TextFile("generation_config.json", generation.dump(2)));
  files.push_back(TextFile("config.json", RandomModelConfig(shape, format, tokenizer.end_token)));
  if (format.layout == RandomLayout::kNvfp4) {
    files.push_back(TextFile("hf_quant_config.json", ModelOptConfig(shape, format)));
  }
}

// Adds one GGUF file, or a part for each shard, and returns the tensors' bytes.
size_t PlanGgufFiles(const std::vector<Shard>& shards, const RandomShape& shape,
                     const RandomFormat& format, size_t most_unsplit_bytes,
                     std::vector<PlannedFile>& files) {
  size_t bytes = 0;
  int32_t tensor_count = 0;
  std::vector<std::vector<GgufTensorToWrite>> parts;
  for (const Shard& shard : shards) {
    for (const GgufTensorToWrite& tensor :
         parts.emplace_back(ConvertToGguf(shard, shape, format))) {
      bytes += tensor.bytes();
      ++tensor_count;
    }
  }
  if (bytes <= most_unsplit_bytes) {
    for (size_t i = 1; i < parts.size(); ++i)
      std::ranges::move(parts[i], std::back_inserter(parts[0]));
    parts.resize(1);
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    GgufKeyList keys = i == 0 ? RandomGgufKeys(shape, format) : GgufKeyList();
    std::string name =
        fmt::format("{}-{}", shape.name, absl::AsciiStrToUpper(std::string(format.name)));
    if (parts.size() > 1) {
      name += fmt::format("-{:05}-of-{:05}", i + 1, parts.size());
      keys.emplace_back("split.no", static_cast<uint16_t>(i));
      keys.emplace_back("split.count", static_cast<uint16_t>(parts.size()));
      keys.emplace_back("split.tensors.count", tensor_count);
    }
    files.push_back({name + ".gguf", [keys = std::move(keys), tensors = std::move(parts[i])](
                                         const std::filesystem::path& path) {
                       return WriteGguf(path, keys, tensors);
                     }});
  }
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
  std::vector<Shard> shards =
      PlanRandomWeights(shape, format, options.seed, static_cast<float>(options.skew));
  const size_t bytes = format.gguf()
                           ? PlanGgufFiles(shards, shape, format, options.most_unsplit_bytes, files)
                           : PlanShards(std::move(shards), files);
  SPILLWAY_RETURN_IF_ERROR(PrepareEmptyFolder(folder, bytes));
  if (!format.gguf()) PlanTextFiles(shape, format, files);
  SPILLWAY_RETURN_IF_ERROR(WriteAllOrNone(folder, files, options.threads));
  return bytes;
}

}  // namespace spillway
