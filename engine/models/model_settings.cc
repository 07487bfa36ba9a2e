#include "engine/models/model_settings.h"

#include <algorithm>

#include "engine/checkpoint/mapped_file.h"

namespace spillway {
namespace {

// The model's own folder, unless it has none of the files and there is a base.
std::filesystem::path FolderWith(std::initializer_list<const char*> names,
                                 const std::filesystem::path& own,
                                 const std::filesystem::path& base) {
  const auto is_own = [&](const char* name) { return IsListed(own / name); };
  return base.empty() || std::ranges::any_of(names, is_own) ? own : base;
}

}  // namespace

absl::StatusOr<ModelSettings> ReadModelSettings(const std::filesystem::path& folder,
                                                const std::filesystem::path& base) {
  const auto config_folder = FolderWith({"config.json"}, folder, base);
  const auto generation_folder = FolderWith({"generation_config.json"}, folder, base);
  // The base's quantization goes only with its config, and never outranks the model's own.
  const auto quantization_folder = FolderWith(
      {"config.json", "quantize_config.json", "quant_config.json", "quantization_config.json"},
      folder, base);
  if (!IsListed(config_folder / "config.json")) {
    return absl::NotFoundError(
        fmt::format("{} has no config.json; name the model that this one was made from with --base",
                    config_folder.string()));
  }
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile config,
                            ConfigFile::Read(config_folder / "config.json"));
  ModelSettings settings;
  SPILLWAY_ASSIGN_OR_RETURN(settings.architecture, ReadArchitecture(config));
  SPILLWAY_ASSIGN_OR_RETURN(settings.quantization,
                            ReadQuantizationConfig(quantization_folder, config));
  SPILLWAY_ASSIGN_OR_RETURN(
      settings.generation,
      ReadGenerationDefaults(generation_folder, config, settings.architecture.spec.vocab_size,
                             settings.warnings));
  return settings;
}

absl::Status CheckConfigIsSupported(const std::filesystem::path& folder) {
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile config,
                            ConfigFile::ReadIfPresent(folder / "config.json"));
  if (!config.Has("model_type") && !config.Has("architectures")) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(ReadArchitecture(config).status());
  SPILLWAY_ASSIGN_OR_RETURN(const QuantizationConfig quantization,
                            ReadQuantizationConfig(folder, config));
  if (quantization.foreign_layout.empty()) return absl::OkStatus();
  return UnsupportedLayout("the model", quantization.foreign_layout);
}

}  // namespace spillway
