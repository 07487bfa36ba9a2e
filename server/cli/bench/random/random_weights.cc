#include <cmath>

#include "server/cli/bench/random/random_parts.h"

namespace spillway {
namespace {

// What a block adds to the residual stream, as a share of its own activations' size.
constexpr float kResidualGain = 0.5F;
constexpr float kLogitDeviation = 0.5F;
// A hybrid's mixers are strong, so that a wrong state or a wrong key shows in its logits.
constexpr float kLinearAttentionDeviation = 0.7F;
constexpr float kGatedAttentionGain = 3;
constexpr float kSharpAttentionGain = 1.5F;

void AddPlainAttention(const RandomShape& shape, const RandomModules& modules,
                       const std::string& attention, Shard& shard) {
  const int hidden = shape.hidden_size;
  const int keys = shape.kv_heads * shape.head_dim;
  for (const auto& [name, outputs] : {std::pair{"q_proj", shape.query_outputs()},
                                      std::pair{"k_proj", keys}, std::pair{"v_proj", keys}}) {
    modules.AddLinear({attention + name, outputs, hidden, 1, attention}, shard);
    if (shape.hybrid()) continue;
    shard.push_back(modules.Centred(attention + name + ".bias", {outputs}, 0.05F));
  }
  if (shape.hybrid()) {
    for (const char* norm : {"q_norm.weight", "k_norm.weight"}) {
      shard.push_back(modules.Norm(attention + norm, shape.head_dim, kSharpAttentionGain));
    }
  }
  const float gain = shape.hybrid() ? kGatedAttentionGain : kResidualGain;
  modules.AddLinear(
      {attention + "o_proj", hidden, shape.heads * shape.head_dim, gain, attention + "heads"},
      shard);
}

Shard PlanDenseLayer(const RandomShape& shape, const RandomModules& modules, int index) {
  const std::string layer = fmt::format("{}layers.{}.", shape.prefix(), index);
  const std::string ffn = layer + "mlp.";
  const int hidden = shape.hidden_size;
  Shard shard;
  for (const char* norm : {"input_layernorm.weight", "post_attention_layernorm.weight"}) {
    shard.push_back(modules.Norm(layer + norm, hidden));
  }
  if (shape.attends(index)) {
    AddPlainAttention(shape, modules, layer + "self_attn.", shard);
  } else {
    modules.AddLinear(AddLinearAttention(shape, modules, layer, kLinearAttentionDeviation, shard),
                      shard);
  }
  modules.AddLinear({ffn + "gate_proj", shape.ffn_size, hidden, 1, ffn}, shard);
  modules.AddLinear({ffn + "up_proj", shape.ffn_size, hidden, 1, ffn}, shard);
  modules.AddLinear({ffn + "down_proj", hidden, shape.ffn_size, kResidualGain, ffn + "gated"},
                    shard);
  return shard;
}

}  // namespace

std::vector<Shard> PlanRandomWeights(const RandomShape& shape, const RandomFormat& format,
                                     uint64_t seed, float skew) {
  const RandomModules modules(shape, format, seed);
  const bool has_experts = shape.experts.count > 0;
  const TensorToWrite embedding = modules.Embedding();
  const auto head = [&](float deviation) {
    return modules.Table("lm_head.weight", shape.vocab_size, shape.hidden_size, deviation);
  };
  const float deviation = kLogitDeviation / std::sqrt(static_cast<float>(shape.hidden_size));

  std::vector<Shard> shards;
  const std::string norm = shape.prefix() + "norm.weight";
  if (shape.hybrid()) {
    // Small weights would lose their digits when stored less one, so the head is small instead.
    shards.push_back({embedding, modules.Norm(norm, shape.hidden_size)});
    shards.push_back({head(deviation)});
  } else {
    // The final norm's random signs keep a tied head from favouring the token that went in.
    shards.push_back({embedding, modules.Centred(norm, {shape.hidden_size}, deviation)});
    if (!shape.tied_head) shards.push_back({head(1)});
  }
  for (int layer = 0; layer < shape.layers; ++layer) {
    shards.push_back(has_experts ? PlanExpertLayer({shape, modules, layer, seed, skew})
                                 : PlanDenseLayer(shape, modules, layer));
  }
  return shards;
}

}  // namespace spillway
