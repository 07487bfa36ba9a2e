#include <cmath>

#include "engine/layers/config_keys.h"
#include "engine/models/families/families.h"

namespace spillway {
namespace {

ModelSpec ReadGpt2Spec(const ConfigFile& config) {
  // transformers also takes the names that later families use, and lets them win.
  const auto size = [&](const char* key, const char* alias, int max, int fallback) {
    return config.Int(config.Has(alias) ? alias : key, 1, max).value_or(fallback);
  };
  ModelSpec spec;
  spec.vocab_size = config.Int("vocab_size", 1, kMaxWidth).value_or(50257);
  spec.hidden_size = size("n_embd", "hidden_size", kMaxWidth, 768);
  spec.ffn_size = config.Int("n_inner", 1, kMaxWidth).value_or(4 * spec.hidden_size);
  spec.max_context = size("n_positions", "max_position_embeddings", kMaxContext, 1024);
  spec.norm = NormKind::kLayer;
  spec.norm_epsilon = ReadNormEpsilon(config, "layer_norm_epsilon", 1e-5);
  spec.activation = ReadActivation(config, "activation_function", Activation::kGeluTanh);

  const int heads = size("n_head", "num_attention_heads", kMaxHeads, 12);
  if (spec.hidden_size % heads != 0) config.Reject("n_head", "must divide n_embd");
  const int head_dim = spec.hidden_size / heads;

  const bool by_width = config.Bool("scale_attn_weights").value_or(true);
  const bool by_depth = config.Bool("scale_attn_by_inverse_layer_idx").value_or(false);
  const double scale = by_width ? 1 / std::sqrt(head_dim) : 1;
  const int layers = size("n_layer", "num_hidden_layers", kMaxLayers, 12);
  for (int depth = 1; depth <= layers; ++depth) {
    const AttentionSpec attention = {
        .heads = {.heads = heads, .kv_heads = heads, .head_dim = head_dim},
        .scale = static_cast<float>(by_depth ? scale / depth : scale)};
    spec.layers.push_back({.mixer = attention});
  }
  return spec;
}

}  // namespace

Architecture DescribeGpt2(const ConfigFile& config) {
  return {.spec = ReadGpt2Spec(config),
          .names = {.body = "transformer.",
                    .embedding = "wte",
                    .position_embedding = "wpe",
                    .layers = "h.",
                    .final_norm = "ln_f",
                    .mixer_norm = "ln_1",
                    .fused_qkv = "attn.c_attn",
                    .attention_output = "attn.c_proj",
                    .ffn_norm = "ln_2",
                    .up = "mlp.c_fc",
                    .down = "mlp.c_proj"},
          .biases = {.qkv = true, .attention_output = true, .ffn = true},
          .tied_head = config.Bool("tie_word_embeddings").value_or(true),
          .transposed_layers = true};
}

}  // namespace spillway
