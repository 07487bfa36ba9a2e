#include "engine/models/model_settings.h"

#include <algorithm>

#include "base/file.h"
#include "engine/checkpoint/missing_metadata.h"
#include "engine/models/families/families.h"

namespace spillway {
namespace {

// The model's own folder, unless it has none of the files and there is a base.
std::filesystem::path FolderWith(std::initializer_list<const char*> names,
                                 const std::filesystem::path& own,
                                 const std::filesystem::path& base) {
  const auto is_own = [&](const char* name) { return EntryExists(own / name); };
  return base.empty() || std::ranges::any_of(names, is_own) ? own : base;
}

// The embedding and the feed-forward blocks alone, in 16 bits.
double MinDenseBytes(const ModelSpec& spec) {
  double rows = spec.vocab_size;
  for (const LayerSpec& layer : spec.layers) {
    const double width =
        layer.has_experts ? 1.0 * spec.experts.count * spec.experts.width : spec.ffn_size;
    rows += 3 * width;  // without a gate, attention makes up for the third
  }
  return 2 * rows * spec.hidden_size;
}

}  // namespace

absl::StatusOr<ModelSettings> ReadModelSettings(const std::filesystem::path& folder,
                                                const std::filesystem::path& base) {
  const auto config_folder = FolderWith({"config.json"}, folder, base);
  const auto generation_folder = FolderWith({"generation_config.json"}, folder, base);
  // The base's quantization goes only with its config, and never outranks the model's own.
  const auto quantization_folder =
      FolderWith({"config.json", "quantize_config.json", "quant_config.json",
                  "quantization_config.json", "hf_quant_config.json"},
                 folder, base);
  if (!EntryExists(config_folder / "config.json")) {
    return MissingMetadata(config_folder, "config.json");
  }
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile config,
                            ConfigFile::Read(config_folder / "config.json"));
  ModelSettings settings;
  SPILLWAY_ASSIGN_OR_RETURN(settings.architecture, ReadArchitecture(config));
  SPILLWAY_ASSIGN_OR_RETURN(settings.quantization,
                            ReadQuantizationConfig(quantization_folder, config));
  SPILLWAY_ASSIGN_OR_RETURN(
      const ConfigFile generation,
      ConfigFile::ReadIfPresent(generation_folder / "generation_config.json"));
  SPILLWAY_ASSIGN_OR_RETURN(
      settings.generation,
      ReadGenerationDefaults(generation, config, settings.architecture.spec.vocab_size,
                             settings.warnings));
  return settings;
}

absl::Status CheckLayoutIsSupported(const std::string& model, const ModelSpec& spec,
                                    const QuantizationConfig& quantization, uint64_t weight_bytes) {
  const bool may_be_dense = static_cast<double>(weight_bytes) >= MinDenseBytes(spec);
  if (quantization.unsupported_layout.empty() || may_be_dense) return absl::OkStatus();
  return UnsupportedLayout(model, quantization.unsupported_layout);
}

absl::Status CheckConfigIsSupported(const std::filesystem::path& folder, uint64_t weight_bytes) {
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile config,
                            ConfigFile::ReadIfPresent(folder / "config.json"));
  if (!config.Has("model_type") && !config.Has("architectures")) return absl::OkStatus();
  SPILLWAY_ASSIGN_OR_RETURN(const Architecture architecture, ReadArchitecture(config));
  SPILLWAY_ASSIGN_OR_RETURN(const QuantizationConfig quantization,
                            ReadQuantizationConfig(folder, config));
  return CheckLayoutIsSupported("the model", architecture.spec, quantization, weight_bytes);
}

}  // namespace spillway
