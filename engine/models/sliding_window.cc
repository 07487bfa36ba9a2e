#include "engine/models/sliding_window.h"

#include <limits>

#include "engine/checkpoint/examples.h"
#include "engine/models/config_keys.h"

namespace spillway {

int ReadSlidingWindow(const ConfigFile& config) {
  if (config.IsNull("sliding_window")) return 0;
  return config.Int("sliding_window", 0, std::numeric_limits<int>::max()).value_or(4096);
}

int ReadQwenSlidingWindow(const ConfigFile& config) {
  return config.Bool("use_sliding_window").value_or(false) ? ReadSlidingWindow(config) : 0;
}

void ApplySlidingWindow(const ConfigFile& config, int window, int first_sliding_layer,
                        ModelSpec& spec) {
  if (window >= spec.max_context) window = 0;  // it can hide nothing
  std::vector<std::string> types = config.Strings("layer_types");
  if (!config.Has("layer_types")) {
    types.assign(first_sliding_layer, "full_attention");
    types.resize(spec.layers.size(), "sliding_attention");
  }
  if (types.size() != spec.layers.size()) {
    config.Reject("layer_types", fmt::format("has {} entries; it must have one for each of {}",
                                             types.size(), CountOf(spec.layers.size(), "layer")));
    return;
  }
  for (size_t layer = 0; layer < types.size(); ++layer) {
    if (types[layer] == "sliding_attention") {
      spec.layers[layer].attention_window = window;
    } else if (types[layer] != "full_attention") {
      config.Reject("layer_types",
                    fmt::format("has \"{}\"; it must have full_attention or sliding_attention",
                                Excerpt(types[layer])));
    }
  }
}

void ApplyQwenSlidingWindow(const ConfigFile& config, ModelSpec& spec) {
  ApplySlidingWindow(config, ReadQwenSlidingWindow(config),
                     config.Int("max_window_layers", 0, kMostLayers).value_or(28), spec);
}

}  // namespace spillway
