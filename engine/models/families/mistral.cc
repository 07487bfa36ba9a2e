#include "engine/layers/attention/attention_config.h"
#include "engine/models/families/families.h"
#include "engine/models/families/llama_like.h"

namespace spillway {

Architecture DescribeMistral(const ConfigFile& config) {
  Architecture model = DescribeLlamaLike(
      config, {.vocab_size = 32000, .ffn_size = 14336, .max_context = 131072, .kv_heads = 8});
  ApplySlidingWindow(config, ReadSlidingWindow(config), /*first_sliding_layer=*/0, model.spec);
  return model;
}

}  // namespace spillway
