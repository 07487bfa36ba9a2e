#include "engine/layers/config_keys.h"

#include "base/message_text.h"

namespace spillway {

Activation ReadActivation(const ConfigFile& config, std::string_view key, Activation fallback) {
  const std::optional<std::string> name = config.LowerCase(key);
  if (!name) return fallback;
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu" || name == "gelu_python") return Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_accurate" ||
      name == "gelu_pytorch_tanh" || name == "gelu_python_tanh") {
    return Activation::kGeluTanh;
  }
  if (name == "relu") return Activation::kRelu;
  config.Reject(key, fmt::format("\"{}\" is not supported; use a model with silu, gelu or relu",
                                 Excerpt(*name)));
  return fallback;
}

float ReadNormEpsilon(const ConfigFile& config, std::string_view key, double fallback) {
  return static_cast<float>(config.Number(key, 0, 1).value_or(fallback));
}

std::vector<bool> FindLayersOfType(const ConfigFile& config, std::string_view type, size_t layers) {
  std::vector<bool> found(layers);
  if (!config.Has("layer_types")) return found;
  const std::vector<std::string> types = config.Strings("layer_types");
  if (types.size() != layers) {
    config.Reject("layer_types", fmt::format("has {} entries; it must have one for each of {}",
                                             types.size(), CountOf(layers, "layer")));
    return found;
  }
  for (size_t layer = 0; layer < layers; ++layer) {
    found[layer] = types[layer] == type;
    if (found[layer] || types[layer] == "full_attention" || types[layer] == "attention") continue;
    config.Reject("layer_types", fmt::format("has \"{}\"; it must have full_attention or {}",
                                             Excerpt(types[layer]), type));
  }
  return found;
}

}  // namespace spillway
