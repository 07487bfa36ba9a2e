#include <cmath>

#include "engine/layers/config_keys.h"
#include "engine/models/families/families.h"

namespace spillway {
namespace {

RotarySpec ReadGptjRotary(const ConfigFile& config, int head_dim) {
  constexpr float kTheta = 10000;
  const int channels = config.Int("rotary_dim", 2, kMaxHeadDim).value_or(64);
  if (config.IsNull("rotary_dim") || channels % 2 != 0 || channels > head_dim) {
    config.Reject("rotary_dim", "must be even, and at most n_embd / n_head");
  }
  RotarySpec rotary{.adjacent_pairs = true};
  for (int channel = 0; channel < channels; channel += 2) {
    rotary.frequencies.push_back(
        1 / std::pow(kTheta, static_cast<float>(channel) / static_cast<float>(channels)));
  }
  return rotary;
}

ModelSpec ReadGptjSpec(const ConfigFile& config) {
  const auto size = [&](const char* key, const char* alias, int max, int fallback) {
    return config.Int(config.Has(alias) ? alias : key, 1, max).value_or(fallback);
  };
  ModelSpec spec;
  spec.vocab_size = config.Int("vocab_size", 1, kMaxWidth).value_or(50400);
  spec.hidden_size = size("n_embd", "hidden_size", kMaxWidth, 4096);
  spec.ffn_size = config.Int("n_inner", 1, kMaxWidth).value_or(4 * spec.hidden_size);
  spec.max_context = size("n_positions", "max_position_embeddings", kMaxContext, 2048);
  spec.norm = NormKind::kLayer;
  spec.norm_epsilon = ReadNormEpsilon(config, "layer_norm_epsilon", 1e-5);
  spec.activation = ReadActivation(config, "activation_function", Activation::kGeluTanh);
  spec.parallel_blocks = true;

  const int heads = size("n_head", "num_attention_heads", kMaxHeads, 16);
  if (spec.hidden_size % heads != 0) config.Reject("n_head", "must divide n_embd");
  const int head_dim = spec.hidden_size / heads;
  const AttentionSpec attention = {
      .heads = {.heads = heads, .kv_heads = heads, .head_dim = head_dim},
      .rotary = ReadGptjRotary(config, head_dim),
      .scale = static_cast<float>(1 / std::sqrt(head_dim))};
  spec.layers.assign(size("n_layer", "num_hidden_layers", kMaxLayers, 28), {.mixer = attention});
  return spec;
}

}  // namespace

Architecture DescribeGptj(const ConfigFile& config) {
  return {.spec = ReadGptjSpec(config),
          .names = {.body = "transformer.",
                    .embedding = "wte",
                    .layers = "h.",
                    .final_norm = "ln_f",
                    .mixer_norm = "ln_1",
                    .query = "attn.q_proj",
                    .key = "attn.k_proj",
                    .value = "attn.v_proj",
                    .attention_output = "attn.out_proj",
                    .ffn_norm = "ln_1",
                    .up = "mlp.fc_in",
                    .down = "mlp.fc_out",
                    .scaled_activation = "mlp.act"},
          .biases = {.ffn = true, .head = true},
          .tied_head = config.Bool("tie_word_embeddings").value_or(false)};
}

}  // namespace spillway
