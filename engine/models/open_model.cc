#include "engine/models/open_model.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/message_text.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/digest.h"
#include "engine/checkpoint/gguf/find_gguf.h"
#include "engine/checkpoint/io/watched_file.h"
#include "engine/checkpoint/weights_files.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/formats/gptq/gptq.h"
#include "engine/models/find_model.h"
#include "engine/models/gguf/gguf_model.h"
#include "engine/models/model_settings.h"
#include "engine/text/tokenizer/gguf_tokenizer.h"
#include "engine/weights/expert_encoding.h"

namespace spillway {
namespace {

absl::StatusOr<std::filesystem::path> FindModelFolder(const std::filesystem::path& path,
                                                      const std::filesystem::path& base) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) {
    if (error) return InvalidArgument("cannot read {}: {}", path.string(), error.message());
    return absl::NotFoundError(fmt::format("{} does not exist; check the path", path.string()));
  }
  const std::filesystem::path unverified = FolderOfModel(path) / kUnverifiedFolder;
  if (EntryExists(unverified) && base != unverified) {
    return InvalidArgument(
        "{} is the work of a spillway quantize that has not finished; run that again",
        path.string());
  }
  return FolderOfModel(path);
}

// The commonest format, counting dense matrices only if all are.
std::string SummariseFormats(const std::vector<MatrixFormat>& formats, bool dense) {
  std::map<std::string, int> counts;
  for (const MatrixFormat& format : formats) {
    if (format.dense() == dense) ++counts[format.Description()];
  }
  const auto commonest =
      std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
  if (counts.size() == 1) return commonest->first;
  return fmt::format("{} and {}", commonest->first, CountOf(counts.size() - 1, "other format"));
}

std::optional<std::string> CompareWithClaim(const std::vector<MatrixFormat>& formats,
                                            const QuantizationConfig& claim, bool dense) {
  if (dense && claim.claims_quantization()) {
    return "the config says that the model is quantized, but its weights are dense; serving them "
           "as dense";
  }
  if (!claim.bits || claim.varies_by_layer) return std::nullopt;
  for (const MatrixFormat& format : formats) {
    if (format.dense() || format.bits == *claim.bits) continue;
    return fmt::format("the config says {} bits, but the weights have {}; going by the weights",
                       *claim.bits, format.bits);
  }
  // One group says nothing.
  const int size =
      std::ranges::max_element(formats, {}, &MatrixFormat::stated_group_size)->stated_group_size();
  if (!claim.group_size || size < 1 || size == *claim.group_size) return std::nullopt;
  return fmt::format("the config says group size {}, but the weights have {}; going by the weights",
                     *claim.group_size, size);
}

// A few matrices from all depths, which stand for the rest.
std::vector<MatrixSlot> SampleOfGptqMatrices(const StoredModel& model) {
  constexpr size_t kMaxSampled = 16;
  std::vector<const StoredMatrix*> all;
  for (const StoredLayer& layer : model.layers) {
    for (const StoredLinear* linear : LinearsOf(layer)) {
      if (linear->use == MatrixUse::kProjection) all.push_back(&linear->matrix);
    }
    for (const StoredExpert& expert : layer.experts) all.push_back(&expert.up);
  }
  std::erase_if(all, [](const StoredMatrix* matrix) { return matrix->format.name != "GPTQ"; });
  std::vector<MatrixSlot> sample(std::min(all.size(), kMaxSampled));
  for (size_t i = 0; i < sample.size(); ++i) {
    const StoredMatrix& matrix = *all[i * all.size() / sample.size()];
    sample[i] = {matrix.module, matrix.outputs, matrix.inputs};
  }
  return sample;
}

// Finds the weights, and corrects the rule for GPTQ's zero points in `settings` if they show that
// it is wrong.
absl::StatusOr<StoredModel> FindWeights(ModelSettings& settings, TensorLookup& lookup) {
  QuantizationConfig& quantization = settings.quantization;
  StoredModel stored = FindStoredModel(settings.architecture, quantization, lookup);
  SPILLWAY_RETURN_IF_ERROR(lookup.status());
  SPILLWAY_ASSIGN_OR_RETURN(const GptqZeros rule,
                            DetectGptqZeros(SampleOfGptqMatrices(stored), quantization, lookup));
  if (rule == quantization.zeros) return stored;
  if (quantization.zeros_are_stated) {
    settings.warnings.push_back(
        fmt::format("the config implies {}, but the zero points are {}; going by the weights",
                    NameOf(quantization.zeros), NameOf(rule)));
  }
  quantization.zeros = rule;
  stored = FindStoredModel(settings.architecture, quantization, lookup);
  SPILLWAY_RETURN_IF_ERROR(lookup.status());
  return stored;
}

absl::StatusOr<std::string> FingerprintOf(const TensorMap& tensors,
                                          const QuantizationConfig& quantization,
                                          const ModelSpec& spec) {
  SPILLWAY_ASSIGN_OR_RETURN(Digest digest, DigestCheckpoint(tensors));
  digest.AddBytes(quantization.DecodingRules());
  for (const LayerSpec& layer : spec.layers) digest.Add(layer.has_experts ? spec.experts.count : 0);
  return fmt::format("{:016x}", digest.value());
}

// Gives `model` its source, and describes its matrices.
void Complete(StoredCheckpoint checkpoint, const QuantizationConfig& quantization,
              std::string fingerprint, OpenedModel& model) {
  const StoredModel& stored = checkpoint.model;
  model.dense = std::ranges::all_of(stored.formats, &MatrixFormat::dense);
  model.weights_format = SummariseFormats(stored.formats, model.dense);
  if (auto warning = CompareWithClaim(stored.formats, quantization, model.dense)) {
    model.warnings.push_back(*std::move(warning));
  }
  if (auto warning = WarnOfWidenedExperts(stored, checkpoint.architecture.spec)) {
    model.warnings.push_back(*std::move(warning));
  }
  model.matrices = GroupMatrices(stored, quantization);
  model.stored = std::make_shared<StoredCheckpoint>(std::move(checkpoint));
  model.source = MakeCheckpointSource(model.stored, std::move(fingerprint));
}

}  // namespace

std::string OpenedModel::Description() const {
  const ModelSpec& spec = source->spec();
  return fmt::format("{}, {}, {}{}", spec.family, CountOf(spec.layers.size(), "layer"),
                     weights_format, rounded_head ? ", 8-bit head" : "");
}

std::filesystem::path FolderOfModel(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return path;
  // Links stay unresolved: in the hub's cache they lead away from the model's other files.
  return path.has_parent_path() ? path.parent_path() : ".";
}

absl::StatusOr<OpenedModel> OpenGgufModel(const GgufCheckpoint& checkpoint) {
  SPILLWAY_ASSIGN_OR_RETURN(GgufModel translated, TranslateGgufKeys(checkpoint));
  SPILLWAY_ASSIGN_OR_RETURN(TensorMap tensors, TranslateGgufTensors(checkpoint, translated));
  const ModelSpec& spec = translated.architecture.spec;
  const auto* tokens = checkpoint.header.Find<std::vector<std::string>>("tokenizer.ggml.tokens");
  if (tokens != nullptr && std::ssize(*tokens) > spec.vocab_size) {
    return InvalidArgument("{} has {} tokens, but embeds only {}; download it again",
                           checkpoint.name, tokens->size(), spec.vocab_size);
  }
  const QuantizationConfig no_claims;
  TensorLookup lookup(tensors);
  StoredModel stored = FindStoredModel(translated.architecture, no_claims, lookup);
  if (const absl::Status fault = lookup.status(); !fault.ok()) {
    return InvalidArgument("{}: {}", checkpoint.name, MessageOf(fault));
  }

  OpenedModel model{.folder = FolderOfModel(checkpoint.name), .from_gguf = true};
  const ConfigFile generation =
      ConfigFile::FromJson(checkpoint.name, GgufGenerationConfig(checkpoint.header));
  SPILLWAY_ASSIGN_OR_RETURN(
      model.generation,
      ReadGenerationDefaults(generation, generation, spec.vocab_size, model.warnings));
  std::string fingerprint;
  if (!checkpoint.files.empty()) {
    SPILLWAY_ASSIGN_OR_RETURN(fingerprint, FingerprintOf(checkpoint.tensors, no_claims, spec));
  }
  Complete({.architecture = std::move(translated.architecture),
            .model = std::move(stored),
            .tensors = std::move(tensors),
            .files = checkpoint.files},
           no_claims, std::move(fingerprint), model);
  return model;
}

absl::StatusOr<OpenedModel> OpenModel(const std::filesystem::path& path,
                                      const std::filesystem::path& base) {
  OpenedModel model;
  SPILLWAY_ASSIGN_OR_RETURN(model.folder, FindModelFolder(path, base));
  SPILLWAY_ASSIGN_OR_RETURN(const std::optional<std::filesystem::path> gguf, FindGgufModel(path));
  if (gguf) {
    // An error about missing parts names the file that the user gave, which exists.
    SPILLWAY_ASSIGN_OR_RETURN(const GgufCheckpoint checkpoint,
                              ReadGgufCheckpoint(path == model.folder ? *gguf : path));
    return OpenGgufModel(checkpoint);
  }
  absl::StatusOr<ModelSettings> settings = ReadModelSettings(model.folder, base);
  // A config would be no remedy for a folder without weights.
  if (!absl::IsNotFound(settings.status())) SPILLWAY_RETURN_IF_ERROR(settings.status());
  SPILLWAY_ASSIGN_OR_RETURN(TensorMap tensors, ReadCheckpoint(path));
  SPILLWAY_RETURN_IF_ERROR(settings.status());
  if (HoldsAdapter(model.folder)) {
    return InvalidArgument("{} holds an adapter beside the model; {}, or move adapter_* away",
                           model.folder.string(), kHowToMergeAdapter);
  }
  Architecture& architecture = settings->architecture;
  const QuantizationConfig& quantization = settings->quantization;

  TensorLookup lookup(tensors);
  absl::StatusOr<StoredModel> found = FindWeights(*settings, lookup);
  WatchedFiles files = FilesOf(tensors);
  SPILLWAY_RETURN_IF_ERROR(CheckUnchanged(files));
  model.generation = settings->generation;
  model.warnings = settings->warnings;
  const std::vector<std::string> unused = lookup.Unused();
  std::vector<std::string> foreign = unused;
  std::erase_if(foreign, IsIgnorable);
  const absl::Status status =
      found.ok() ? CheckForeignTensors(foreign, architecture.names, *found, model.warnings)
                 : found.status();
  if (!status.ok()) {
    return absl::Status(status.code(), fmt::format("{}: {}", path.string(), MessageOf(status)));
  }

  SPILLWAY_ASSIGN_OR_RETURN(std::string fingerprint,
                            FingerprintOf(tensors, quantization, architecture.spec));
  for (const std::string& name : unused) {
    if (IsIgnorable(name)) tensors.erase(name);
  }
  Complete({std::move(architecture), *std::move(found), std::move(tensors), std::move(foreign),
            std::move(files)},
           quantization, std::move(fingerprint), model);
  return model;
}

}  // namespace spillway
