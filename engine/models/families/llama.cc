#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/layers/attention/attention_config.h"
#include "engine/layers/config_keys.h"
#include "engine/models/families/families.h"

namespace spillway {
namespace {

HeadShape ReadHeadShape(const ConfigFile& config, const LlamaLikeDefaults& defaults,
                        int hidden_size) {
  constexpr std::string_view kKvHeads = "num_key_value_heads";
  const int heads = config.Int("num_attention_heads", 1, kMaxHeads).value_or(defaults.heads);
  const int default_kv_heads = config.IsNull(kKvHeads) ? heads : defaults.kv_heads.value_or(heads);
  const int kv_heads = config.Int(kKvHeads, 1, kMaxHeads).value_or(default_kv_heads);
  if (heads % kv_heads != 0) {
    config.Reject(kKvHeads, fmt::format("is {}; it must divide the {} heads", kv_heads, heads));
  }
  int head_dim = config.Int("head_dim", 2, kMaxHeadDim)
                     .value_or(defaults.head_dim.value_or(hidden_size / heads));
  if (head_dim < 2 || head_dim > kMaxHeadDim || head_dim % 2 != 0) {
    config.Reject("head_dim", fmt::format("is {}; it must be an even number from 2 to {}", head_dim,
                                          kMaxHeadDim));
    head_dim = 2;
  }
  return {.heads = heads, .kv_heads = kv_heads, .head_dim = head_dim};
}

ModelSpec ReadLlamaLikeSpec(const ConfigFile& config, const LlamaLikeDefaults& defaults) {
  ModelSpec spec;
  spec.vocab_size = config.Int("vocab_size", 1, kMaxWidth).value_or(defaults.vocab_size);
  spec.hidden_size = config.Int("hidden_size", 1, kMaxWidth).value_or(defaults.hidden_size);
  spec.ffn_size = config.Int("intermediate_size", 1, kMaxWidth).value_or(defaults.ffn_size);
  const HeadShape heads = ReadHeadShape(config, defaults, spec.hidden_size);
  spec.norm_epsilon = ReadNormEpsilon(config, "rms_norm_eps", defaults.norm_epsilon);
  spec.activation = ReadActivation(config, "hidden_act", Activation::kSilu);

  const int positions = config.Int("max_position_embeddings", 1, std::numeric_limits<int>::max())
                            .value_or(defaults.max_context);
  ScaledRotary rotary = ReadRotary(config, heads.head_dim, positions, defaults.rope_theta,
                                   defaults.partial_rotary_factor);
  spec.max_context = static_cast<int>(std::min<double>(rotary.context, kMaxContext));

  const AttentionSpec attention = {.heads = heads,
                                   .rotary = std::move(rotary.spec),
                                   .scale = static_cast<float>(1 / std::sqrt(heads.head_dim))};
  spec.layers.assign(config.Int("num_hidden_layers", 1, kMaxLayers).value_or(defaults.layers),
                     {.mixer = attention});
  return spec;
}

}  // namespace

Architecture DescribeLlamaLike(const ConfigFile& config, const LlamaLikeDefaults& defaults) {
  return {.spec = ReadLlamaLikeSpec(config, defaults),
          .names = {.body = "model.",
                    .embedding = "embed_tokens",
                    .layers = "layers.",
                    .final_norm = "norm",
                    .mixer_norm = "input_layernorm",
                    .query = "self_attn.q_proj",
                    .key = "self_attn.k_proj",
                    .value = "self_attn.v_proj",
                    .attention_output = "self_attn.o_proj",
                    .ffn_norm = "post_attention_layernorm",
                    .gate = "mlp.gate_proj",
                    .up = "mlp.up_proj",
                    .down = "mlp.down_proj"},
          .tied_head = config.Bool("tie_word_embeddings").value_or(false)};
}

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
