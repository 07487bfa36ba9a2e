#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "engine/checkpoint/gguf/gguf_checkpoint.h"
#include "engine/models/checkpoint_source.h"
#include "engine/models/generation_defaults.h"
#include "engine/models/matrix_groups.h"
#include "engine/weights/model_source.h"

namespace spillway {

struct OpenedModel {
  // Keeps the weights files mapped, as do the matrices that it hands out.
  std::shared_ptr<const ModelSource> source;
  std::shared_ptr<const StoredCheckpoint> stored;  // unchanged by any quantizing at load
  std::filesystem::path folder;                    // holds the weights
  std::string weights_format;  // "GPTQ 4-bit group 128 act-order", "dense bfloat16"
  bool from_gguf = false;
  bool dense = true;          // no matrix is quantized, except perhaps by rounded_head
  bool rounded_head = false;  // to 8 bits, at load
  std::vector<MatrixGroup> matrices;
  GenerationDefaults generation;
  std::vector<std::string> warnings;  // for the caller to log

  // "Qwen2, 28 layers, GPTQ 4-bit group 128 act-order"
  [[nodiscard]] std::string Description() const;
};

// Opens a model folder, a weights file in one, or a GGUF file. The folder `base`, if given,
// supplies the config files that the model lacks. Checks that every tensor is there with the right
// shape, but reads next to no weights.
absl::StatusOr<OpenedModel> OpenModel(const std::filesystem::path& path,
                                      const std::filesystem::path& base = {});

// Also describes a model from the headers alone of parts that are not on this machine. No weights
// may be read from the source of such a model.
absl::StatusOr<OpenedModel> OpenGgufModel(const GgufCheckpoint& checkpoint);

// `path` itself, or the folder of a file.
std::filesystem::path FolderOfModel(const std::filesystem::path& path);

}  // namespace spillway
