#include <limits>

#include "engine/layers/attention/attention_config.h"
#include "engine/layers/config_keys.h"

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
  if (window >= spec.max_context) window = 0;  // such a window hides no token
  const std::vector<bool> listed =
      FindLayersOfType(config, "sliding_attention", spec.layers.size());
  for (int layer = 0; layer < std::ssize(listed); ++layer) {
    if (config.Has("layer_types") ? listed[layer] : layer >= first_sliding_layer) {
      spec.layers[layer].attention().window = window;
    }
  }
}

void ApplyQwenSlidingWindow(const ConfigFile& config, ModelSpec& spec) {
  ApplySlidingWindow(config, ReadQwenSlidingWindow(config),
                     config.Int("max_window_layers", 0, kMaxLayers).value_or(28), spec);
}

}  // namespace spillway
