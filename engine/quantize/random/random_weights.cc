#include "engine/quantize/random/random_weights.h"

#include <cmath>

#include "engine/quantize/random/random_expert_layers.h"

namespace spillway {
namespace {

// What a block adds to the residual stream, as a share of its own activations' size.
constexpr float kResidualGain = 0.5F;
constexpr float kLogitDeviation = 0.5F;

Shard PlanDenseLayer(const RandomShape& shape, const RandomModules& modules, int index) {
  const std::string layer = fmt::format("model.layers.{}.", index);
  const std::string attention = layer + "self_attn.";
  const std::string ffn = layer + "mlp.";
  const int hidden = shape.hidden_size;
  const int queries = shape.heads * shape.head_dim;
  const int keys = shape.kv_heads * shape.head_dim;
  Shard shard;
  for (const char* norm : {"input_layernorm.weight", "post_attention_layernorm.weight"}) {
    shard.push_back(modules.Norm(layer + norm, hidden));
  }
  for (const auto& [name, outputs] :
       {std::pair{"q_proj", queries}, std::pair{"k_proj", keys}, std::pair{"v_proj", keys}}) {
    modules.AddLinear({attention + name, outputs, hidden, 1, attention}, shard);
    shard.push_back(modules.Centred(attention + name + ".bias", {outputs}, 0.05F));
  }
  modules.AddLinear({attention + "o_proj", hidden, queries, kResidualGain, attention + "heads"},
                    shard);
  modules.AddLinear({ffn + "gate_proj", shape.ffn_size, hidden, 1, ffn}, shard);
  modules.AddLinear({ffn + "up_proj", shape.ffn_size, hidden, 1, ffn}, shard);
  modules.AddLinear({ffn + "down_proj", hidden, shape.ffn_size, kResidualGain, ffn + "gated"},
                    shard);
  return shard;
}

}  // namespace

std::vector<Shard> PlanRandomWeights(const RandomShape& shape, const RandomFormat& format,
                                     uint64_t seed, float skew) {
  const RandomModules modules(format, seed);
  const bool has_experts = shape.experts.count > 0;
  const TensorShape table = {shape.vocab_size, shape.hidden_size};
  TensorToWrite embedding = modules.Centred("model.embed_tokens.weight", table, 1);
  if (has_experts) embedding = WithConstantChannel(std::move(embedding));
  // The final norm's random signs keep a tied head from favouring the token that went in.
  const float deviation = kLogitDeviation / std::sqrt(static_cast<float>(shape.hidden_size));

  std::vector<Shard> shards;
  shards.push_back(
      {embedding, modules.Centred("model.norm.weight", {shape.hidden_size}, deviation)});
  if (!shape.tied_head) shards.push_back({modules.Centred("lm_head.weight", table, 1)});
  for (int layer = 0; layer < shape.layers; ++layer) {
    shards.push_back(has_experts ? PlanExpertLayer({shape, modules, layer, seed, skew})
                                 : PlanDenseLayer(shape, modules, layer));
  }
  return shards;
}

}  // namespace spillway
