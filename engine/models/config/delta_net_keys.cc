#include "engine/models/config/delta_net_keys.h"

#include <limits>

#include "base/message_text.h"
#include "engine/models/config/config_keys.h"

namespace spillway {
namespace {

DeltaShape ReadDeltaShape(const ConfigFile& config) {
  constexpr std::string_view kKeyHeads = "linear_num_key_heads";
  const DeltaShape shape = {
      .key_heads = config.Int(kKeyHeads, 1, kMostHeads).value_or(16),
      .value_heads = config.Int("linear_num_value_heads", 1, kMostHeads).value_or(32),
      .key_dim = config.Int("linear_key_head_dim", 1, kMaxDeltaHeadDim).value_or(128),
      .value_dim = config.Int("linear_value_head_dim", 1, kMaxDeltaHeadDim).value_or(128),
      .conv_taps = config.Int("linear_conv_kernel_dim", 1, kMaxConvTaps).value_or(4)};
  if (shape.value_heads % shape.key_heads != 0) {
    config.Reject(kKeyHeads, fmt::format("is {}; it must divide the {} value heads",
                                         shape.key_heads, shape.value_heads));
  }
  const std::string gate = config.LowerCase("output_gate_type").value_or("silu");
  if (gate != "silu" && gate != "swish") {
    config.Reject("output_gate_type",
                  fmt::format("\"{}\" is not supported; use a model with silu", Excerpt(gate)));
  }
  return shape;
}

}  // namespace

void ApplyDeltaNetLayers(const ConfigFile& config, ModelSpec& spec) {
  const std::vector<bool> listed = FindLayersOfType(config, "linear_attention", spec.layers.size());
  const size_t interval =
      config.Has("layer_types")
          ? 1
          : config.Int("full_attention_interval", 1, std::numeric_limits<int>::max()).value_or(4);
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    if (listed[layer] || (layer + 1) % interval != 0) spec.layers[layer].mixer = Mixer::kDeltaNet;
  }
  if (spec.CountMixers(Mixer::kDeltaNet) > 0) spec.delta_net = ReadDeltaShape(config);
}

}  // namespace spillway
