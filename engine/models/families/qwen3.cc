#include "engine/layers/attention/attention_config.h"
#include "engine/layers/experts/experts.h"
#include "engine/models/families/families.h"

namespace spillway {

void ApplyQwen3Attention(const ConfigFile& config, Architecture& model) {
  model.names.query_norm = "self_attn.q_norm";
  model.names.key_norm = "self_attn.k_norm";
  const bool attention_bias = config.Bool("attention_bias").value_or(false);
  model.biases = {.qkv = attention_bias, .attention_output = attention_bias};
}

Architecture DescribeQwen3(const ConfigFile& config) {
  Architecture model = DescribeLlamaLike(config, {.vocab_size = 151936,
                                                  .ffn_size = 22016,
                                                  .max_context = 32768,
                                                  .kv_heads = 32,
                                                  .head_dim = 128});
  ApplyQwen3Attention(config, model);
  ApplyQwenSlidingWindow(config, model.spec);
  return model;
}

Architecture DescribeQwen3Moe(const ConfigFile& config) {
  Architecture model = DescribeLlamaLike(config, {.vocab_size = 151936,
                                                  .ffn_size = 6144,
                                                  .max_context = 32768,
                                                  .kv_heads = 4,
                                                  .hidden_size = 2048,
                                                  .layers = 24});
  ApplyQwen3Attention(config, model);
  ApplyQwenExperts(config, {.count = 128, .top_k = 8, .width = 768}, model);
  // Unlike Qwen3, it has no max_window_layers.
  ApplySlidingWindow(config, ReadQwenSlidingWindow(config), /*first_sliding_layer=*/0, model.spec);
  return model;
}

}  // namespace spillway
