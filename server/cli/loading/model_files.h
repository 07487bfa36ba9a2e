#pragma once

// Finds and opens a model's files, for every command that takes --model.

#include <functional>
#include <memory>
#include <vector>

#include "base/file.h"
#include "engine/models/open_model.h"
#include "server/cli/loading/model_flags.h"
#include "server/service/served_model.h"

namespace spillway {

struct ModelPaths {
  std::filesystem::path model;
  std::filesystem::path base;  // a folder, or empty
  // Set for a GGUF model that was left on the hub, whose weights cannot be read.
  std::shared_ptr<const GgufCheckpoint> headers;
  std::vector<std::shared_ptr<const File>> holds;  // see HoldIfCached
};

// Downloads what the cache lacks, until `cancelled` says to stop. With `headers_only`, a GGUF
// model is not downloaded.
absl::StatusOr<ModelPaths> FetchModelFiles(const ModelFlags& flags, std::function<bool()> cancelled,
                                           bool headers_only = false);

// Opens the model as it is stored, except that --head-bits is applied.
absl::StatusOr<OpenedModel> OpenStoredModel(const ModelFlags& flags, const ModelPaths& paths);
// Returns the model as --quantize changes it.
absl::StatusOr<OpenedModel> ApplyQuantizeFlag(const ModelFlags& flags, const OpenedModel& stored);

// Loads the tokenizer and the chat template, each from --base if the model has none.
absl::StatusOr<ServedModel> LoadModelText(const ModelFlags& flags, const ModelPaths& paths,
                                          const GenerationDefaults& defaults);

// Checks that every id means the same to both, and that they encode a varied sample alike.
bool SameTokenizer(const Tokenizer& one, const Tokenizer& other);

// A local model is named after its folder or its GGUF file, so that clients do not learn the
// server's paths.
std::string ModelName(const ModelFlags& flags, const ModelPaths& paths);

}  // namespace spillway
