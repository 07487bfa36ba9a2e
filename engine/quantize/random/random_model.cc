#include "engine/quantize/random/random_model.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <nlohmann/json.hpp>
#include <thread>

#include "engine/checkpoint/examples.h"
#include "engine/quantize/output/output_file.h"
#include "engine/quantize/random/random_weights.h"
#include "engine/quantize/random/synthetic_tokenizer.h"
#include "kernels/api/sizes.h"

namespace spillway {
namespace {

// Name, layers, hidden size, feed-forward size, heads, KV heads, head size, vocabulary, tied head.
constexpr std::array kRandomShapes = {
    RandomShape{"qwen2-7b", 28, 3584, 18944, 28, 4, 128, 152064, false},
    RandomShape{"qwen2.5-1.5b", 28, 1536, 8960, 12, 2, 128, 151936, true},
    RandomShape{"tiny", 2, 256, 512, 4, 2, 64, 1024, false},
    // At a skew of 1.2, these shares let a layer predict 87% of the next one's experts.
    RandomShape{"qwen3-30b-a3b",
                48,
                2048,
                768,
                32,
                4,
                128,
                151936,
                false,
                RandomFamily::kQwen3Moe,
                {.count = 128, .top_k = 8, .attention_share = 0.052F, .experts_share = 0.008F}},
    RandomShape{"mixtral-8x7b",
                32,
                4096,
                14336,
                32,
                8,
                128,
                32000,
                false,
                RandomFamily::kMixtral,
                {.count = 8, .top_k = 2, .attention_share = 0.12F, .experts_share = 0.01F}},
    // Its experts have a large share, so that a wrong one shows in a test.
    RandomShape{"tiny-moe",
                3,
                256,
                256,
                4,
                2,
                64,
                1024,
                false,
                RandomFamily::kQwen3Moe,
                {.count = 16, .top_k = 4, .attention_share = 0.05F, .experts_share = 0.2F}},
};

constexpr double kLargestSkew = 4;

constexpr std::array kRandomFormats = {
    RandomFormat{.name = "gptq"},
    RandomFormat{.name = "gptq-act-order", .act_order = true},
    RandomFormat{.name = "gptq-2bit", .bits = 2},
    RandomFormat{.name = "gptq-3bit", .bits = 3},
    RandomFormat{.name = "gptq-8bit", .bits = 8},
    RandomFormat{.name = "awq", .layout = RandomLayout::kAwq},
    RandomFormat{.name = "hqq", .layout = RandomLayout::kHqqAlongInputs, .group_size = 64},
    RandomFormat{.name = "hqq-axis0", .layout = RandomLayout::kHqqAlongOutputs, .group_size = 64},
    RandomFormat{.name = "float16", .layout = RandomLayout::kDense, .bits = 16},
};

std::vector<std::string> NamesIn(const auto& table) {
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const auto& row : table) names.emplace_back(row.name);
  return names;
}

template <typename Row, size_t kSize>
absl::StatusOr<Row> FindRow(const std::array<Row, kSize>& table, std::string_view kind,
                            std::string_view name) {
  std::string known;
  for (const Row& row : table) {
    if (row.name == name) return row;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", row.name);
  }
  return InvalidArgument("there is no {} \"{}\"; choose from {}", kind, Excerpt(name), known);
}

nlohmann::json FamilySettings(const RandomShape& shape) {
  if (shape.family == RandomFamily::kQwen2) {
    return {{"architectures", nlohmann::json::array({"Qwen2ForCausalLM"})},
            {"model_type", "qwen2"}};
  }
  if (shape.family == RandomFamily::kMixtral) {
    return {{"architectures", nlohmann::json::array({"MixtralForCausalLM"})},
            {"model_type", "mixtral"},
            {"num_local_experts", shape.experts.count},
            {"num_experts_per_tok", shape.experts.top_k}};
  }
  return {{"architectures", nlohmann::json::array({"Qwen3MoeForCausalLM"})},
          {"model_type", "qwen3_moe"},
          {"head_dim", shape.head_dim},
          {"moe_intermediate_size", shape.ffn_size},
          {"num_experts", shape.experts.count},
          {"num_experts_per_tok", shape.experts.top_k},
          {"norm_topk_prob", true}};
}

absl::Status CheckSkew(double skew, const RandomShape& shape) {
  if (std::isnan(skew) || skew < 0 || skew > kLargestSkew) {
    return InvalidArgument("the skew cannot be {}; give a number from 0 to {}", skew, kLargestSkew);
  }
  if (skew == 0 || shape.experts.count > 0) return absl::OkStatus();
  return InvalidArgument("the shape {} has no experts; leave out the skew", shape.name);
}

nlohmann::json QuantizationSettings(const RandomFormat& format) {
  if (format.hqq()) {
    nlohmann::json settings = {{"quant_method", "hqq"}};
    settings["quant_config"]["weight_quant_params"] = {
        {"nbits", format.bits}, {"group_size", format.group_size}, {"axis", format.hqq_axis()}};
    return settings;
  }
  nlohmann::json settings = {{"bits", format.bits}, {"group_size", format.group_size}};
  if (format.layout == RandomLayout::kAwq) {
    settings.update({{"quant_method", "awq"}, {"version", "gemm"}, {"zero_point", true}});
  } else {
    settings.update(
        {{"quant_method", "gptq"}, {"desc_act", format.act_order}, {"sym", format.symmetric()}});
  }
  return settings;
}

std::string RandomModelConfig(const RandomShape& shape, const RandomFormat& format, int end_token) {
  nlohmann::json config = {{"num_hidden_layers", shape.layers},
                           {"hidden_size", shape.hidden_size},
                           {"intermediate_size", shape.ffn_size},
                           {"num_attention_heads", shape.heads},
                           {"num_key_value_heads", shape.kv_heads},
                           {"vocab_size", shape.vocab_size},
                           {"tie_word_embeddings", shape.tied_head},
                           {"max_position_embeddings", 32768},
                           {"hidden_act", "silu"},
                           {"rms_norm_eps", 1e-6},
                           {"rope_theta", 1e6},
                           {"eos_token_id", end_token},
                           {"torch_dtype", "float16"}};
  if (!format.dense()) config["quantization_config"] = QuantizationSettings(format);
  config.update(FamilySettings(shape));
  return config.dump(2);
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
  std::vector<std::optional<absl::Status>> results(files.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < files.size(); i = next++) {
      const absl::Status status = files[i].write(folder / files[i].name);
      results[i] = status;
      if (!status.ok()) next = files.size();
    }
  };
  std::vector<std::jthread> workers(std::clamp(threads, 1, static_cast<int>(files.size())));
  for (std::jthread& worker : workers) worker = std::jthread(work);
  workers.clear();  // joins them

  absl::Status status;
  for (const auto& result : results) status.Update(result.value_or(absl::OkStatus()));
  for (size_t i = 0; i < files.size() && !status.ok(); ++i) {
    std::error_code ignored;
    if (results[i] == absl::OkStatus()) std::filesystem::remove(folder / files[i].name, ignored);
  }
  return status;
}

}  // namespace

std::vector<std::string> RandomModelShapes() { return NamesIn(kRandomShapes); }

std::vector<std::string> RandomModelFormats() { return NamesIn(kRandomFormats); }

absl::StatusOr<size_t> WriteRandomModel(const std::filesystem::path& folder,
                                        const RandomModelOptions& options) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto shape, FindRow(kRandomShapes, "shape", options.shape));
  SPILLWAY_ASSIGN_OR_RETURN(const auto format, FindRow(kRandomFormats, "format", options.format));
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
