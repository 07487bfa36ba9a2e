#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "engine/models/generation_defaults.h"
#include "engine/models/model_source.h"

namespace spillway {

struct OpenedModel {
  // Keeps the weights files mapped, as do the matrices that it hands out.
  std::unique_ptr<ModelSource> source;
  std::filesystem::path folder;  // holds config.json and the tokenizer
  std::string weights_format;    // "GPTQ 4-bit group 128 act-order", "dense bfloat16"
  bool dense = true;             // no matrix is quantized
  std::vector<int> ffn_sizes;    // of each layer's dense feed-forward block or shared expert
  GenerationDefaults generation;
  std::vector<std::string> warnings;  // for the caller to log

  // "Qwen2, 28 layers, GPTQ 4-bit group 128 act-order"
  [[nodiscard]] std::string Description() const;
};

// Opens a model folder, or a .safetensors file that lies beside its config.json. Checks that every
// tensor is there with the right shape, but reads next to no weights.
absl::StatusOr<OpenedModel> OpenModel(const std::filesystem::path& path);

}  // namespace spillway
