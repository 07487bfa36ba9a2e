#include "engine/runtime/forward_pass.h"

#include <algorithm>

#include "base/progress.h"

namespace spillway {

StepContext ForwardPass::Context() const {
  std::byte* block = plan.inputs.In(scratch);
  return {.device = device,
          .spec = spec,
          .cache = cache,
          .shape = shape,
          .residual = residual,
          .scratch = scratch,
          .normed = plan.normed.In(scratch),
          .workspace = plan.workspace.In(scratch),
          .positions = inputs.positions.In(block),
          .row_pages = inputs.row_pages.In(block),
          .sequences = inputs.sequences.In(block),
          .pages = inputs.pages.In(block),
          .states = inputs.states.In(block)};
}

absl::Status ForwardPass::Queue(int first_layer, int end_layer) const {
  const StepContext step = Context();
  if (first_layer == 0) {
    device.Run(EmbedOp{.rows = shape.rows,
                       .table = weights.embedding.get(),
                       .position_table = weights.position_embedding.get(),
                       .tokens = inputs.tokens.In(plan.inputs.In(scratch)),
                       .slot_tokens = slot_tokens,
                       .positions = step.positions,
                       .output = residual,
                       .scale = spec.embedding_scale});
  }
  const ExpertPass expert_pass = {step, experts, plan.experts, plan.ffn};
  const std::vector<int>& expert_layers = experts.layout.model_layers;
  for (int index = first_layer; index < end_layer; ++index) {
    const DeviceLayer& layer = weights.layers[index];
    Rows hidden;
    if (spec.parallel_blocks) hidden = QueueFeedForward(step, layer.ffn, plan.ffn);
    step.AddToResidual(layer.mixer.output, QueueMixer(step, layer.mixer, plan.mixer));
    if (spec.layers[index].has_experts) {
      const auto place = std::ranges::lower_bound(expert_layers, index);
      const bool is_last = place + 1 == expert_layers.end();
      SPILLWAY_RETURN_IF_ERROR(
          expert_pass.Queue(static_cast<int>(place - expert_layers.begin()), layer.experts,
                            is_last ? nullptr : &weights.layers[place[1]].experts));
    } else {
      if (!spec.parallel_blocks) hidden = QueueFeedForward(step, layer.ffn, plan.ffn);
      step.AddToResidual(layer.ffn.down, hidden);
    }
    NoteProgress();
  }
  if (end_layer < std::ssize(weights.layers)) return absl::OkStatus();
  for (int first = 0; first < shape.logit_rows; first += plan.logit_chunk_rows) {
    Sample(step, first, std::min(plan.logit_chunk_rows, shape.logit_rows - first));
  }
  return absl::OkStatus();
}

void ForwardPass::Sample(const StepContext& step, int first_row, int rows) const {
  std::byte* block = plan.inputs.In(scratch);
  float* logits = plan.logits.In(scratch);
  std::byte* workspace = plan.logit_workspace.In(scratch);
  NormOp input = step.NormFor(weights.final_norm, weights.head, plan.head_input.In(scratch));
  MatMulOp head =
      step.MatMul(weights.head.linear, input.output, {logits, DType::kF32, plan.logit_stride});
  input.rows = head.rows = rows;
  input.source_rows = inputs.logit_sources.In(block) + first_row;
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
                      .settings = inputs.sample_rows.In(block) + first_row,
                      .adjustments = inputs.adjustments.In(block),
                      .slot_tokens = slot_tokens,
                      .results = plan.results.In(scratch) + first_row,
                      .workspace = reinterpret_cast<float*>(workspace)});
}

}  // namespace spillway
