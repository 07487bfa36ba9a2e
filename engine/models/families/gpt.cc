#include <cmath>

#include "engine/layers/config_keys.h"
#include "engine/models/families/families.h"

namespace spillway {
namespace {

struct GptDefaults {
  int vocab_size;
  int hidden_size;
  int max_context;
  int heads;
  int layers;
};

// The keys that GPT-2 and GPT-J share.
ModelSpec ReadGptSpec(const ConfigFile& config, const GptDefaults& defaults) {
  // transformers also takes the names that later families use, and lets them win.
  const auto size = [&](const char* key, const char* alias, int max, int fallback) {
    return config.Int(config.Has(alias) ? alias : key, 1, max).value_or(fallback);
  };
  ModelSpec spec;
  spec.vocab_size = config.Int("vocab_size", 1, kMaxWidth).value_or(defaults.vocab_size);
  spec.hidden_size = size("n_embd", "hidden_size", kMaxWidth, defaults.hidden_size);
  spec.ffn_size = config.Int("n_inner", 1, kMaxWidth).value_or(4 * spec.hidden_size);
  spec.max_context =
      size("n_positions", "max_position_embeddings", kMaxContext, defaults.max_context);
  spec.norm = NormKind::kLayer;
  spec.norm_epsilon = ReadNormEpsilon(config, "layer_norm_epsilon", 1e-5);
  spec.activation = ReadActivation(config, "activation_function", Activation::kGeluTanh);

  const int heads = size("n_head", "num_attention_heads", kMaxHeads, defaults.heads);
  if (spec.hidden_size % heads != 0) config.Reject("n_head", "must divide n_embd");
  const HeadShape shape = {.heads = heads, .kv_heads = heads, .head_dim = spec.hidden_size / heads};
  spec.layers.assign(size("n_layer", "num_hidden_layers", kMaxLayers, defaults.layers),
                     {.mixer = AttentionSpec{.heads = shape}});
  return spec;
}

ModelSpec ReadGpt2Spec(const ConfigFile& config) {
  ModelSpec spec = ReadGptSpec(
      config,
      {.vocab_size = 50257, .hidden_size = 768, .max_context = 1024, .heads = 12, .layers = 12});
  const bool by_width = config.Bool("scale_attn_weights").value_or(true);
  const bool by_depth = config.Bool("scale_attn_by_inverse_layer_idx").value_or(false);
  for (int depth = 0; LayerSpec & layer : spec.layers) {
    const double scale = by_width ? 1 / std::sqrt(layer.attention().heads.head_dim) : 1;
    layer.attention().scale = static_cast<float>(by_depth ? scale / ++depth : scale);
  }
  return spec;
}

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
  ModelSpec spec = ReadGptSpec(
      config,
      {.vocab_size = 50400, .hidden_size = 4096, .max_context = 2048, .heads = 16, .layers = 28});
  spec.parallel_blocks = true;
  AttentionSpec attention = spec.layers[0].attention();
  attention.rotary = ReadGptjRotary(config, attention.heads.head_dim);
  attention.scale = static_cast<float>(1 / std::sqrt(attention.heads.head_dim));
  for (LayerSpec& layer : spec.layers) layer.mixer = attention;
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
