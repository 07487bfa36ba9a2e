#include "engine/models/finding/weight_finder.h"

namespace spillway {
namespace {

// Empty if the layer has three matrices. QUICK's first release fused those of any family.
std::string FusedQkvName(const std::string& prefix, const WeightFinder& finder) {
  constexpr const char* kFusedByQuick = "self_attn.qkv_proj";
  return finder.lookup.AnyStartsWith(prefix + kFusedByQuick + ".") ? kFusedByQuick
                                                                   : finder.names.fused_qkv;
}

void FindAttention(const std::string& prefix, WeightFinder& finder, StoredMixer& mixer) {
  const ModuleNames& names = finder.names;
  const RequiredBiases& biases = finder.architecture.biases;
  const int hidden = finder.spec.hidden_size;
  const auto [heads, kv_heads, head_dim] = finder.spec.attention;
  const int queries = (finder.spec.gated_attention ? 2 : 1) * heads * head_dim;
  const int keys = kv_heads * head_dim;
  const auto input = [&](std::string_view role, const std::string& name, int outputs) {
    mixer.inputs.push_back(finder.Projection(role, prefix + name, outputs, hidden, biases.qkv));
  };
  if (const std::string fused = FusedQkvName(prefix, finder); fused.empty()) {
    input("query", names.query, queries);
    input("key", names.key, keys);
    input("value", names.value, keys);
  } else {
    input("qkv", fused, queries + 2 * keys);
  }
  if (!names.query_norm.empty()) {
    mixer.query_norm = finder.Norm(prefix + names.query_norm, head_dim);
    mixer.key_norm = finder.Norm(prefix + names.key_norm, head_dim);
  }
  mixer.output = finder.Projection("output", prefix + names.attention_output, hidden,
                                   heads * head_dim, biases.attention_output);
}

void FindDeltaNet(const std::string& prefix, WeightFinder& finder, StoredMixer& mixer) {
  const DeltaShape& shape = finder.spec.delta_net;
  const int hidden = finder.spec.hidden_size;
  mixer.inputs = {
      finder.Projection("delta qkv", prefix + "in_proj_qkv", shape.conv_channels(), hidden),
      finder.Projection("delta z", prefix + "in_proj_z", shape.values(), hidden),
      finder.NarrowLinear("delta b", prefix + "in_proj_b", shape.value_heads),
      finder.NarrowLinear("delta a", prefix + "in_proj_a", shape.value_heads)};
  mixer.output = finder.Projection("delta output", prefix + "out_proj", hidden, shape.values());

  const std::string conv = prefix + "conv1d.weight";
  // MLX also shifts the norms' weights, which no shape would show.
  if (const Tensor* stored = finder.lookup.Peek(conv);
      stored != nullptr && shape.conv_taps > 1 &&
      stored->shape == TensorShape{shape.conv_channels(), shape.conv_taps, 1}) {
    finder.lookup.Refuse(
        InvalidArgument("{} is in MLX's layout; use a copy for transformers", conv));
  }
  mixer.delta_net = {
      .conv_weights = finder.Floats(conv, {shape.conv_channels(), 1, shape.conv_taps}),
      .log_decay_rates = finder.Floats(prefix + "A_log", {shape.value_heads}),
      .step_biases = finder.Floats(prefix + "dt_bias", {shape.value_heads}),
      .norm = {prefix + "norm", finder.Floats(prefix + "norm.weight", {shape.value_dim})}};
}

}  // namespace

StoredMixer FindMixer(Mixer kind, const std::string& prefix, WeightFinder& finder) {
  StoredMixer mixer{.kind = kind,
                    .norm = finder.Norm(prefix + finder.names.mixer_norm, finder.spec.hidden_size)};
  switch (kind) {
    case Mixer::kAttention:
      FindAttention(prefix, finder, mixer);
      break;
    case Mixer::kDeltaNet:
      FindDeltaNet(prefix + finder.names.delta_net + ".", finder, mixer);
      break;
  }
  return mixer;
}

}  // namespace spillway
