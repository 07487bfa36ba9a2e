#include "engine/layers/attention/attention_config.h"
#include "engine/layers/experts/experts.h"
#include "engine/models/families/families.h"

namespace spillway {

Architecture DescribeMistral(const ConfigFile& config) {
  Architecture model = DescribeLlamaLike(
      config, {.vocab_size = 32000, .ffn_size = 14336, .max_context = 131072, .kv_heads = 8});
  ApplySlidingWindow(config, ReadSlidingWindow(config), /*first_sliding_layer=*/0, model.spec);
  return model;
}

Architecture DescribeMixtral(const ConfigFile& config) {
  Architecture model = DescribeLlamaLike(config, {.vocab_size = 32000,
                                                  .ffn_size = 14336,
                                                  .max_context = 131072,
                                                  .kv_heads = 8,
                                                  .norm_epsilon = 1e-5,
                                                  .rope_theta = 1e6});
  ModelSpec& spec = model.spec;
  spec.experts =
      ReadExpertCounts(config, {.count = 8, .top_k = 2, .width = spec.ffn_size}, /*min_count=*/1);
  for (LayerSpec& layer : spec.layers) layer.has_experts = true;
  model.names.expert_blocks = {"block_sparse_moe", "mlp"};  // transformers 4 and 5
  const int window = config.Has("sliding_window") ? ReadSlidingWindow(config) : 0;
  ApplySlidingWindow(config, window, /*first_sliding_layer=*/0, spec);
  return model;
}

}  // namespace spillway
