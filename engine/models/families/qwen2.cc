#include "engine/layers/attention/attention_config.h"
#include "engine/models/families/families.h"
#include "engine/models/families/llama_like.h"

namespace spillway {

Architecture DescribeQwen2(const ConfigFile& config) {
  Architecture model = DescribeLlamaLike(
      config, {.vocab_size = 151936, .ffn_size = 22016, .max_context = 32768, .kv_heads = 32});
  model.biases.qkv = true;
  ApplyQwenSlidingWindow(config, model.spec);
  return model;
}

}  // namespace spillway
