#include "engine/runtime/forward_pass.h"

#include <algorithm>

namespace spillway {
namespace {

Rows InputFor(const DeviceLinear& linear, std::byte* data) {
  return {data, linear.matrix->input_type(), linear.matrix->inputs()};
}

}  // namespace

absl::Status ForwardPass::Queue(int first_layer, int end_layer) const {
  if (first_layer == 0) {
    device.Run(EmbedOp{.rows = shape.rows,
                       .table = weights.embedding.get(),
                       .position_table = weights.position_embedding.get(),
                       .tokens = Input(inputs.tokens),
                       .slot_tokens = slot_tokens,
                       .positions = Input(inputs.positions),
                       .output = residual});
  }
  for (int index = first_layer; index < end_layer; ++index) {
    const DeviceLayer& layer = weights.layers[index];
    const Rows early_hidden = spec.parallel_blocks ? FeedForwardHidden(layer) : Rows{};
    Attend(index);
    if (spec.layers[index].has_experts) {
      SPILLWAY_RETURN_IF_ERROR(MixExperts(index));
    } else {
      AddToResidual(layer.down, spec.parallel_blocks ? early_hidden : FeedForwardHidden(layer));
    }
  }
  if (end_layer < std::ssize(weights.layers)) return absl::OkStatus();
  for (int first = 0; first < shape.logit_rows; first += plan.logit_chunk_rows) {
    Sample(first, std::min(plan.logit_chunk_rows, shape.logit_rows - first));
  }
  return absl::OkStatus();
}

Rows ForwardPass::Normalise(const DeviceNorm& norm, const NormedLinear& consumer, int rows,
                            const int32_t* source_rows, std::byte* target) const {
  const Rows output = InputFor(consumer.linear, target);
  NormaliseInto(norm, consumer.input_order.get(), rows, source_rows, output);
  return output;
}

void ForwardPass::NormaliseInto(const DeviceNorm& norm, const int32_t* order, int rows,
                                const int32_t* source_rows, Rows output) const {
  device.Run(NormOp{.rows = rows,
                    .width = spec.hidden_size,
                    .kind = spec.norm,
                    .epsilon = spec.norm_epsilon,
                    .input = residual,
                    .weight = norm.weight.get(),
                    .bias = norm.bias.get(),
                    .source_rows = source_rows,
                    .output_order = order,
                    .output = output});
}

void ForwardPass::Multiply(const DeviceLinear& linear, Rows input, Rows output, Epilogue epilogue,
                           Activation activation) const {
  device.Run(MatMulOp{.rows = shape.rows,
                      .matrix = linear.matrix.get(),
                      .input = input,
                      .bias = linear.bias.get(),
                      .epilogue = epilogue,
                      .activation = activation,
                      .output = output,
                      .workspace = plan.workspace.In(scratch)});
}

void ForwardPass::AddToResidual(const DeviceLinear& linear, Rows input) const {
  Multiply(linear, input, {residual, DType::kF32, spec.hidden_size}, Epilogue::kAccumulate,
           Activation::kNone);
}

// Parts that could not be fused differ in input order or type, so each gets its own norm.
void ForwardPass::ProjectSideBySide(const DeviceNorm& norm, const std::vector<NormedLinear>& parts,
                                    float* output, int stride) const {
  for (const NormedLinear& part : parts) {
    const Rows input = Normalise(norm, part, shape.rows, nullptr, plan.normed.In(scratch));
    Multiply(part.linear, input, {output, DType::kF32, stride}, Epilogue::kStore,
             Activation::kNone);
    output += part.linear.matrix->outputs();
  }
}

void ForwardPass::Attend(int layer_index) const {
  const DeviceLayer& layer = weights.layers[layer_index];
  const HeadShape& heads = spec.attention;
  float* qkv = plan.qkv.In(scratch);
  ProjectSideBySide(layer.attention_norm, layer.qkv, qkv,
                    (heads.heads + 2 * heads.kv_heads) * heads.head_dim);
  device.Run(RopeKvOp{.rows = shape.rows,
                      .shape = heads,
                      .qkv = qkv,
                      .query_norm = layer.query_norm.get(),
                      .key_norm = layer.key_norm.get(),
                      .norm_epsilon = spec.norm_epsilon,
                      .rotary_dim = 2 * static_cast<int>(spec.rotary.frequencies.size()),
                      .frequencies = weights.rotary_frequencies.get(),
                      .rotary_scale = spec.rotary.scale,
                      .adjacent_pairs = spec.rotary.adjacent_pairs,
                      .positions = Input(inputs.positions),
                      .row_pages = Input(inputs.row_pages),
                      .cache = cache.layer(layer_index)});
  const Rows attended = InputFor(layer.attention_output, plan.normed.In(scratch));
  device.Run(AttentionOp{.rows = shape.rows,
                         .sequence_count = shape.sequences,
                         .single_row_sequences = shape.single_row_sequences,
                         .most_rows = shape.most_rows,
                         .shape = heads,
                         .scale = spec.layers[layer_index].attention_scale,
                         .window = spec.layers[layer_index].attention_window,
                         .qkv = qkv,
                         .sequences = Input(inputs.sequences),
                         .pages = Input(inputs.pages),
                         .cache = cache.layer(layer_index),
                         .output_places = layer.attention_places.get(),
                         .output = attended,
                         .workspace = plan.workspace.In(scratch)});
  AddToResidual(layer.attention_output, attended);
}

Rows ForwardPass::FeedForwardHidden(const DeviceLayer& layer) const {
  const Rows hidden = InputFor(layer.down, plan.hidden.In(scratch));
  if (layer.ffn_input.size() == 1) {
    const NormedLinear& up = layer.ffn_input[0];
    const Rows input = Normalise(layer.ffn_norm, up, shape.rows, nullptr, plan.normed.In(scratch));
    Multiply(up.linear, input, hidden, layer.gated ? Epilogue::kGate : Epilogue::kStore,
             spec.activation);
  } else {
    float* gate_and_up = plan.gate_and_up.In(scratch);
    ProjectSideBySide(layer.ffn_norm, layer.ffn_input, gate_and_up, 2 * hidden.stride);
    device.Run(GateOp{.rows = shape.rows,
                      .width = hidden.stride,
                      .activation = spec.activation,
                      .gate_and_up = gate_and_up,
                      .output = hidden});
  }
  return hidden;
}

void ForwardPass::Sample(int first_row, int rows) const {
  float* logits = plan.logits.In(scratch);
  std::byte* workspace = plan.logit_workspace.In(scratch);
  const Rows input =
      Normalise(weights.final_norm, weights.head, rows, Input(inputs.logit_sources) + first_row,
                plan.head_input.In(scratch));
  device.Run(MatMulOp{.rows = rows,
                      .matrix = weights.head.linear.matrix.get(),
                      .input = input,
                      .bias = weights.head.linear.bias.get(),
                      .output = {logits, DType::kF32, plan.logit_stride},
                      .workspace = workspace});
  device.Run(SampleOp{.rows = rows,
                      .vocab_size = spec.vocab_size,
                      .stride = plan.logit_stride,
                      .logits = logits,
                      .settings = Input(inputs.sample_rows) + first_row,
                      .adjustments = Input(inputs.adjustments),
                      .slot_tokens = slot_tokens,
                      .results = plan.results.In(scratch) + first_row,
                      .workspace = reinterpret_cast<float*>(workspace)});
}

}  // namespace spillway
