#include "engine/layers/config_keys.h"
#include "engine/layers/delta_net/delta_net.h"
#include "engine/layers/experts/experts.h"
#include "engine/models/families/families.h"

namespace spillway {
namespace {

Architecture DescribeQwen35Like(const ConfigFile& config, LlamaLikeDefaults defaults) {
  defaults.vocab_size = 248320;
  defaults.max_context = 32768;
  defaults.heads = 16;
  defaults.head_dim = 256;
  // Text has the same position on each axis of mrope_section, which leaves plain RoPE.
  defaults.partial_rotary_factor = 0.25;
  const ConfigFile text = config.TextSection();
  Architecture model = DescribeLlamaLike(text, defaults);
  model.tied_head |= config.Bool("tie_word_embeddings").value_or(false);
  model.zero_centred_norms = true;
  for (LayerSpec& layer : model.spec.layers) layer.attention().gated = true;
  model.names.other_parts = {"visual", "vision_tower", "mtp"};
  ApplyQwen3Attention(text, model);
  ApplyDeltaNetLayers(text, model.spec);
  return model;
}

}  // namespace

Architecture DescribeQwen35(const ConfigFile& config) {
  return DescribeQwen35Like(config, {.ffn_size = 12288, .kv_heads = 4});
}

Architecture DescribeQwen35Moe(const ConfigFile& config) {
  Architecture model =
      DescribeQwen35Like(config, {.kv_heads = 2, .hidden_size = 2048, .layers = 40});
  const ConfigFile text = config.TextSection();
  model.spec.experts = ReadExpertCounts(text, {.count = 256, .top_k = 8}, /*min_count=*/1);
  model.spec.experts.width = text.Int("moe_intermediate_size", 1, kMaxWidth).value_or(512);
  model.shared_expert_size =
      text.Int("shared_expert_intermediate_size", 0, kMaxWidth).value_or(512);
  model.names.expert_blocks = {"mlp"};
  for (LayerSpec& layer : model.spec.layers) layer.has_experts = true;
  return model;
}

}  // namespace spillway
