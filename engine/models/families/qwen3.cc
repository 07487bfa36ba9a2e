#include "engine/layers/attention/attention_config.h"
#include "engine/models/families/families.h"
#include "engine/models/families/llama_like.h"

namespace spillway {

Architecture DescribeQwen3(const ConfigFile& config) {
  Architecture model = DescribeLlamaLike(config, {.vocab_size = 151936,
                                                  .ffn_size = 22016,
                                                  .max_context = 32768,
                                                  .kv_heads = 32,
                                                  .head_dim = 128});
  model.names.query_norm = "self_attn.q_norm";
  model.names.key_norm = "self_attn.k_norm";
  const bool attention_bias = config.Bool("attention_bias").value_or(false);
  model.biases = {.qkv = attention_bias, .attention_output = attention_bias};
  ApplyQwenSlidingWindow(config, model.spec);
  return model;
}

}  // namespace spillway
