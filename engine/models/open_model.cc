#include "engine/models/open_model.h"

#include <algorithm>
#include <array>
#include <map>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/digest.h"
#include "engine/checkpoint/examples.h"
#include "engine/checkpoint/mapped_file.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/models/expert_encoding.h"
#include "engine/models/finding/find_model.h"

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
  if (IsListed(unverified) && base != unverified) {
    return InvalidArgument(
        "{} is the work of a spillway quantize that has not finished; run that again",
        path.string());
  }
  return FolderOfModel(path);
}

// The model's own folder, unless it has none of the files and there is a base.
std::filesystem::path FolderWith(std::initializer_list<const char*> names,
                                 const std::filesystem::path& own,
                                 const std::filesystem::path& base) {
  const auto is_own = [&](const char* name) { return IsListed(own / name); };
  return base.empty() || std::ranges::any_of(names, is_own) ? own : base;
}

absl::StatusOr<ConfigFile> ReadModelConfig(const std::filesystem::path& folder,
                                           const std::filesystem::path& weights) {
  if (IsListed(folder / "config.json")) return ConfigFile::Read(folder / "config.json");
  // A config would be no remedy for a GGUF file or for a folder without weights.
  SPILLWAY_RETURN_IF_ERROR(ReadCheckpoint(weights).status());
  return absl::NotFoundError(
      fmt::format("{} has no config.json; name the model that this one was made from with --base",
                  folder.string()));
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

// Buffers that older versions of transformers saved, a tied head's copy, and an empty index.
bool IsObsolete(const std::string& unused_name) {
  constexpr std::array kEndings = {"rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias",
                                   "lm_head.weight", ".g_idx"};
  return std::ranges::any_of(kEndings, [&](const char* end) { return unused_name.ends_with(end); });
}

// Tensors that the family does not explain may mean that config.json describes another model.
absl::Status CheckForeign(std::vector<std::string> names, const ModuleNames& modules,
                          std::vector<std::string>& warnings) {
  std::erase_if(names, [&](const std::string& name) { return modules.IsInOtherPart(name); });
  for (const std::string& name : names) {
    if (!name.ends_with(".act.scales")) continue;
    return InvalidArgument("AWQ's scaled activations ({}) are not supported; use a GPTQ copy",
                           Excerpt(name));
  }
  if (!names.empty()) {
    warnings.push_back(fmt::format("ignoring {} that config.json does not call for ({})",
                                   CountOf(names.size(), "tensor"), ListExamples(names)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> FingerprintOf(const TensorMap& tensors,
                                          const QuantizationConfig& quantization,
                                          const ModelSpec& spec) {
  SPILLWAY_ASSIGN_OR_RETURN(Digest digest, DigestCheckpoint(tensors));
  digest.AddBytes(quantization.DecodingRules());
  for (const LayerSpec& layer : spec.layers) digest.Add(layer.has_experts ? spec.experts.count : 0);
  return fmt::format("{:016x}", digest.value());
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

absl::StatusOr<OpenedModel> OpenModel(const std::filesystem::path& path,
                                      const std::filesystem::path& base) {
  OpenedModel model;
  SPILLWAY_ASSIGN_OR_RETURN(model.folder, FindModelFolder(path, base));
  const auto config_folder = FolderWith({"config.json"}, model.folder, base);
  const auto generation_folder = FolderWith({"generation_config.json"}, model.folder, base);
  // The base's quantization goes only with its config, and never outranks the model's own.
  const auto quantization_folder = FolderWith(
      {"config.json", "quantize_config.json", "quant_config.json", "quantization_config.json"},
      model.folder, base);
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile config, ReadModelConfig(config_folder, path));
  SPILLWAY_ASSIGN_OR_RETURN(Architecture architecture, ReadArchitecture(config));
  SPILLWAY_ASSIGN_OR_RETURN(const QuantizationConfig quantization,
                            ReadQuantizationConfig(quantization_folder, config));
  SPILLWAY_ASSIGN_OR_RETURN(model.generation,
                            ReadGenerationDefaults(generation_folder, config,
                                                   architecture.spec.vocab_size, model.warnings));

  SPILLWAY_ASSIGN_OR_RETURN(TensorMap tensors, ReadCheckpoint(path));
  TensorLookup lookup(tensors);
  StoredModel stored = FindStoredModel(architecture, quantization, lookup);
  const std::vector<std::string> unused = lookup.Unused();
  std::vector<std::string> foreign = unused;
  std::erase_if(foreign, IsObsolete);
  absl::Status status = lookup.status();
  if (status.ok()) status = CheckForeign(foreign, architecture.names, model.warnings);
  if (!status.ok()) {
    return absl::Status(status.code(), fmt::format("{}: {}", path.string(), MessageOf(status)));
  }

  model.dense = std::ranges::all_of(stored.formats, &MatrixFormat::dense);
  model.weights_format = SummariseFormats(stored.formats, model.dense);
  if (auto warning = CompareWithClaim(stored.formats, quantization, model.dense)) {
    model.warnings.push_back(*std::move(warning));
  }
  if (auto warning = WarnOfWidenedExperts(stored, architecture.spec)) {
    model.warnings.push_back(*std::move(warning));
  }
  SPILLWAY_ASSIGN_OR_RETURN(std::string fingerprint,
                            FingerprintOf(tensors, quantization, architecture.spec));
  model.matrices = GroupMatrices(stored, quantization);
  for (const std::string& name : unused) {
    if (IsObsolete(name)) tensors.erase(name);
  }
  model.stored = std::make_shared<StoredCheckpoint>(StoredCheckpoint{
      std::move(architecture), std::move(stored), std::move(tensors), std::move(foreign)});
  model.source = MakeCheckpointSource(model.stored, std::move(fingerprint));
  return model;
}

}  // namespace spillway
