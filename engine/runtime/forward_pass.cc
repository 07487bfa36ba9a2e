#include "engine/runtime/forward_pass.h"

#include <algorithm>

#include "base/progress.h"

namespace spillway {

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
    AddToResidual(layer.mixer.output, Mix(index));
    if (spec.layers[index].has_experts) {
      SPILLWAY_RETURN_IF_ERROR(MixExperts(index));
    } else {
      AddToResidual(layer.down, spec.parallel_blocks ? early_hidden : FeedForwardHidden(layer));
    }
    NoteProgress();
  }
  if (end_layer < std::ssize(weights.layers)) return absl::OkStatus();
  for (int first = 0; first < shape.logit_rows; first += plan.logit_chunk_rows) {
    Sample(first, std::min(plan.logit_chunk_rows, shape.logit_rows - first));
  }
  return absl::OkStatus();
}

Rows ForwardPass::InputFor(const DeviceLinear& linear, std::byte* data) {
  return {data, linear.matrix->input_type(), linear.matrix->inputs()};
}

NormOp ForwardPass::NormFor(const DeviceNorm& norm, const NormedLinear& consumer,
                            std::byte* target) const {
  return {.rows = shape.rows,
          .width = spec.hidden_size,
          .kind = spec.norm,
          .epsilon = spec.norm_epsilon,
          .input = residual,
          .weight = norm.weight.get(),
          .bias = norm.bias.get(),
          .output_order = consumer.input_order.get(),
          .output_places = consumer.input_places.get(),
          .output = InputFor(consumer.linear, target)};
}

MatMulOp ForwardPass::Product(const DeviceLinear& linear, Rows input, Rows output,
                              Epilogue epilogue, Activation activation) const {
  return {.rows = shape.rows,
          .matrix = linear.matrix.get(),
          .input = input,
          .bias = linear.bias.get(),
          .epilogue = epilogue,
          .activation = activation,
          .output = output,
          .workspace = plan.workspace.In(scratch)};
}

void ForwardPass::AddToResidual(const DeviceLinear& linear, Rows input) const {
  device.Run(
      Product(linear, input, {residual, DType::kF32, spec.hidden_size}, Epilogue::kAccumulate));
}

// Parts that could not be fused differ in input order or type, so each gets its own norm.
void ForwardPass::ProjectSideBySide(const DeviceNorm& norm, const std::vector<NormedLinear>& parts,
                                    float* output, int stride) const {
  for (const NormedLinear& part : parts) {
    const NormOp input = NormFor(norm, part, plan.normed.In(scratch));
    device.RunPair(input, Product(part.linear, input.output, {output, DType::kF32, stride}));
    output += part.linear.matrix->outputs();
  }
}

Rows ForwardPass::FeedForwardHidden(const DeviceLayer& layer) const {
  const Rows hidden = InputFor(layer.down, plan.hidden.In(scratch));
  if (layer.ffn_input.size() == 1) {
    const NormedLinear& up = layer.ffn_input[0];
    const NormOp input = NormFor(layer.ffn_norm, up, plan.normed.In(scratch));
    device.RunPair(input,
                   Product(up.linear, input.output, hidden,
                           layer.gated ? Epilogue::kGate : Epilogue::kStore, spec.activation));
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
  NormOp input = NormFor(weights.final_norm, weights.head, plan.head_input.In(scratch));
  MatMulOp head =
      Product(weights.head.linear, input.output, {logits, DType::kF32, plan.logit_stride});
  input.rows = head.rows = rows;
  input.source_rows = Input(inputs.logit_sources) + first_row;
  head.workspace = workspace;
  device.RunPair(input, head);
  for (ptrdiff_t row = 0; host_logits != nullptr && row < rows; ++row) {
    device.CopyOut(host_logits + (first_row + row) * spec.vocab_size,
                   logits + row * plan.logit_stride, sizeof(float) * spec.vocab_size);
  }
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
