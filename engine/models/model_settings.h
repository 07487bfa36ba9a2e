#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/formats/quantization_config.h"
#include "engine/models/generation_defaults.h"
#include "engine/weights/architecture.h"

namespace spillway {

// All that a model's JSON files say about it.
struct ModelSettings {
  Architecture architecture;
  QuantizationConfig quantization;
  GenerationDefaults generation;
  std::vector<std::string> warnings;
};

// Needs no weights. The folder `base`, if not empty, supplies the files that `folder` lacks.
absl::StatusOr<ModelSettings> ReadModelSettings(const std::filesystem::path& folder,
                                                const std::filesystem::path& base);

// Refuses a layout that cannot be loaded, unless the weights are as large as dense ones. Merging an
// adapter often leaves a quantizer's label on those.
absl::Status CheckLayoutIsSupported(const std::string& model, const ModelSpec& spec,
                                    const QuantizationConfig& quantization, uint64_t weight_bytes);

// Refuses the family, the shapes and the layout of weights that a folder's config.json names, if
// they cannot be loaded. A config that names no family passes.
absl::Status CheckConfigIsSupported(const std::filesystem::path& folder, uint64_t weight_bytes);

}  // namespace spillway
