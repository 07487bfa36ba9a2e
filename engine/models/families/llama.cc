#include "engine/models/families/families.h"
#include "engine/models/families/llama_like.h"

namespace spillway {

Architecture DescribeLlama(const ConfigFile& config) {
  Architecture model =
      DescribeLlamaLike(config, {.vocab_size = 32000, .ffn_size = 11008, .max_context = 2048});
  const bool attention_bias = config.Bool("attention_bias").value_or(false);
  model.biases = {.qkv = attention_bias,
                  .attention_output = attention_bias,
                  .ffn = config.Bool("mlp_bias").value_or(false)};
  return model;
}

}  // namespace spillway
