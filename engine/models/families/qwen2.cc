#include "engine/layers/attention/attention_config.h"
#include "engine/layers/config_keys.h"
#include "engine/layers/experts/experts.h"
#include "engine/models/families/families.h"

namespace spillway {

Architecture DescribeQwen2(const ConfigFile& config) {
  Architecture model = DescribeLlamaLike(
      config, {.vocab_size = 151936, .ffn_size = 22016, .max_context = 32768, .kv_heads = 32});
  model.biases.qkv = true;
  ApplyQwenSlidingWindow(config, model.spec);
  return model;
}

Architecture DescribeQwen2Moe(const ConfigFile& config) {
  Architecture model = DescribeLlamaLike(config, {.vocab_size = 151936,
                                                  .ffn_size = 5632,
                                                  .max_context = 32768,
                                                  .kv_heads = 16,
                                                  .hidden_size = 2048,
                                                  .layers = 24,
                                                  .heads = 16});
  model.biases.qkv = config.Bool("qkv_bias").value_or(true);
  ApplyQwenExperts(config, {.count = 60, .top_k = 4, .width = 1408}, model);
  model.shared_expert_size =
      config.Int("shared_expert_intermediate_size", 0, kMaxWidth).value_or(5632);

  ApplySlidingWindow(config, ReadQwenSlidingWindow(config), /*first_sliding_layer=*/0, model.spec);
  if (config.Has("layer_types")) return model;
  // Unlike in Qwen2, every other layer slides, and only below max_window_layers.
  const size_t end = config.Int("max_window_layers", 0, kMaxLayers).value_or(28);
  for (size_t layer = 0; layer < model.spec.layers.size(); ++layer) {
    if (layer % 2 == 1 || layer >= end) model.spec.layers[layer].attention().window = 0;
  }
  return model;
}

}  // namespace spillway
