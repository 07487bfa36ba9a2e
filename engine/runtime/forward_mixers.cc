// The forward pass through each kind of mixer.

#include "engine/runtime/forward_pass.h"

namespace spillway {

Rows ForwardPass::Mix(int layer_index) const {
  const DeviceMixer& mixer = weights.layers[layer_index].mixer;
  const Mixer kind = spec.layers[layer_index].mixer;
  ProjectSideBySide(mixer.norm, mixer.inputs, plan.projected.In(scratch),
                    ProjectedStride(spec, kind));
  const Rows output = InputFor(mixer.output, plan.normed.In(scratch));
  switch (kind) {
    case Mixer::kAttention:
      Attend(layer_index, output);
      break;
    case Mixer::kDeltaNet:
      RunDeltaNet(layer_index, output);
      break;
  }
  return output;
}

void ForwardPass::Attend(int layer_index, const Rows& output) const {
  const DeviceMixer& mixer = weights.layers[layer_index].mixer;
  const HeadShape& heads = spec.attention;
  const KvLayer kv = cache.layer(spec.CountMixers(Mixer::kAttention, layer_index));
  float* projected = plan.projected.In(scratch);
  float* qkv = spec.gated_attention ? plan.ungated.In(scratch) : projected;
  if (spec.gated_attention) {
    device.Run(
        StripGatesOp{.rows = shape.rows, .shape = heads, .projected = projected, .qkv = qkv});
  }
  const RopeKvOp rope = {.rows = shape.rows,
                         .shape = heads,
                         .qkv = qkv,
                         .query_norm = mixer.query_norm.get(),
                         .key_norm = mixer.key_norm.get(),
                         .norm_epsilon = spec.norm_epsilon,
                         .rotary_dim = 2 * static_cast<int>(spec.rotary.frequencies.size()),
                         .frequencies = weights.rotary_frequencies.get(),
                         .rotary_scale = spec.rotary.scale,
                         .adjacent_pairs = spec.rotary.adjacent_pairs,
                         .positions = Input(inputs.positions),
                         .row_pages = Input(inputs.row_pages),
                         .cache = kv,
                         .key_offsets = mixer.key_offsets.get()};
  const AttentionOp attention = {.rows = shape.rows,
                                 .sequence_count = shape.sequences,
                                 .single_row_sequences = shape.single_row_sequences,
                                 .max_rows = shape.max_rows,
                                 .shape = heads,
                                 .scale = spec.layers[layer_index].attention_scale,
                                 .window = spec.layers[layer_index].attention_window,
                                 .qkv = qkv,
                                 .sequences = Input(inputs.sequences),
                                 .pages = Input(inputs.pages),
                                 .cache = kv,
                                 .output_places = mixer.output_places.get(),
                                 .output = output,
                                 .workspace = plan.workspace.In(scratch)};
  device.RunPair(rope, attention);
  if (spec.gated_attention) {
    device.Run(ApplyGatesOp{.rows = shape.rows,
                            .shape = heads,
                            .projected = projected,
                            .places = attention.output_places,
                            .attended = output});
  }
}

void ForwardPass::RunDeltaNet(int layer_index, const Rows& output) const {
  const DeviceMixer& mixer = weights.layers[layer_index].mixer;
  device.Run(
      DeltaNetOp{.rows = shape.rows,
                 .sequence_count = shape.sequences,
                 .single_row_sequences = shape.single_row_sequences,
                 .max_rows = shape.max_rows,
                 .shape = spec.delta_net,
                 .activation = spec.activation,
                 .projected = plan.projected.In(scratch),
                 .stride = ProjectedStride(spec, Mixer::kDeltaNet),
                 .conv_weights = mixer.delta_net.conv_weights.get(),
                 .decay_rates = mixer.delta_net.decay_rates.get(),
                 .step_biases = mixer.delta_net.step_biases.get(),
                 .norm = mixer.delta_net.norm.get(),
                 .norm_epsilon = spec.norm_epsilon,
                 .sequences = Input(inputs.sequences),
                 .states = Input(inputs.states),
                 .state_layer = cache.state_layer(spec.CountMixers(Mixer::kDeltaNet, layer_index)),
                 .output_places = mixer.output_places.get(),
                 .output = output,
                 .workspace = plan.workspace.In(scratch)});
}

}  // namespace spillway
