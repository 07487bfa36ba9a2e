#pragma once

// From the flags to a model's files, for every command that takes --model.

#include <functional>

#include "engine/models/open_model.h"
#include "server/cli/loading/model_flags.h"
#include "server/service/served_model.h"

namespace spillway {

struct ModelPaths {
  std::filesystem::path model;
  std::filesystem::path base;  // a folder, or empty
};

// Downloads what the cache lacks, until `abandoned` says to stop.
absl::StatusOr<ModelPaths> FetchModelFiles(const ModelFlags& flags,
                                           std::function<bool()> abandoned);

// The model as it is stored, but for --head-bits.
absl::StatusOr<OpenedModel> OpenStoredModel(const ModelFlags& flags, const ModelPaths& paths);
// The model as --quantize makes it.
absl::StatusOr<OpenedModel> ApplyQuantizeFlag(const ModelFlags& flags, const OpenedModel& stored);

// The tokenizer and the template, each from --base if the model has none.
absl::StatusOr<ServedModel> LoadModelText(const ModelFlags& flags, const ModelPaths& paths,
                                          const GenerationDefaults& defaults);

// A local model goes by its folder's name, so that clients do not learn the server's paths.
std::string OwnName(const ModelFlags& flags, const ModelPaths& paths);

}  // namespace spillway
