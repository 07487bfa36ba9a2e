#include "engine/layers/experts/experts.h"
#include "engine/models/families/families.h"

namespace spillway {

Architecture DescribeGranite(const ConfigFile& config) {
  Architecture model = DescribeLlama(config);
  const auto multiplier = [&](std::string_view key) {
    return config.Number(key, 1e-6, 1e6).value_or(1);
  };
  ModelSpec& spec = model.spec;
  const auto attention = static_cast<float>(multiplier("attention_multiplier"));
  for (LayerSpec& layer : spec.layers) layer.attention().scale = attention;
  spec.logit_scale = static_cast<float>(1 / multiplier("logits_scaling"));
  // Every block's output is multiplied by this before it joins the residual. Dividing the residual
  // by it instead changes nothing for the norms, which alone read it, if their epsilon follows.
  const double residual = multiplier("residual_multiplier");
  spec.embedding_scale = static_cast<float>(multiplier("embedding_multiplier") / residual);
  spec.norm_epsilon = static_cast<float>(spec.norm_epsilon / (residual * residual));
  return model;
}

Architecture DescribeGraniteMoe(const ConfigFile& config) {
  Architecture model = DescribeGranite(config);
  ModelSpec& spec = model.spec;
  spec.experts =
      ReadExpertCounts(config, {.count = 8, .top_k = 2, .width = spec.ffn_size}, /*min_count=*/1);
  for (LayerSpec& layer : spec.layers) layer.has_experts = true;
  model.names.expert_blocks = {"block_sparse_moe"};
  model.names.routers = {"router.layer", "router"};  // transformers 4 and 5
  model.names.stacked_gate_up = "input_linear";
  model.names.stacked_down = "output_linear";
  return model;
}

}  // namespace spillway
