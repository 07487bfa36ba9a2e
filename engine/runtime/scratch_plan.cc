#include "engine/runtime/scratch_plan.h"

#include <algorithm>

namespace spillway {
namespace {

constexpr size_t kMaxLogitRows = 256;

size_t InputRowBytes(const DeviceMatrix& matrix) {
  return matrix.inputs() * SizeOf(matrix.input_type());
}

}  // namespace

ScratchPlanner::ScratchPlanner(const ModelSpec& spec, const DeviceWeights& weights,
                               ExpertLayout experts, const Device& device, size_t logit_bytes)
    : spec_(spec),
      weights_(weights),
      experts_(std::move(experts)),
      device_(device),
      max_logit_rows_(static_cast<int>(
          std::clamp<size_t>(logit_bytes / (sizeof(float) * spec.vocab_size), 1, kMaxLogitRows))) {
  const auto reads_normed = [&](const DeviceLinear& linear) {
    if (!linear.matrix) return;
    layer_matrices_.push_back(linear.matrix.get());
    normed_row_bytes_ = std::max(normed_row_bytes_, InputRowBytes(*linear.matrix));
  };
  for (const DeviceLayer& layer : weights.layers) {
    if (const Mixer* mixer = layer.mixer.kind.get()) {
      mixers_.push_back(mixer);
      mixer_widths_.projected = std::max(mixer_widths_.projected, mixer->widths().projected);
      mixer_widths_.extra = std::max(mixer_widths_.extra, mixer->widths().extra);
    }
    const DeviceFeedForward& ffn =
        layer.experts.has_shared_expert ? layer.experts.shared : layer.ffn;
    for (const auto* parts :
         {&layer.mixer.inputs, &ffn.inputs, &layer.experts.separate_shared_gate}) {
      for (const NormedLinear& part : *parts) reads_normed(part.linear);
    }
    reads_normed(layer.mixer.output);
    reads_normed(layer.experts.router.linear);
    has_shared_expert_ |= layer.experts.has_shared_expert;
    if (!ffn.down.matrix) continue;
    layer_matrices_.push_back(ffn.down.matrix.get());
    hidden_row_bytes_ = std::max(hidden_row_bytes_, InputRowBytes(*ffn.down.matrix));
    if (ffn.inputs.size() > 1) {
      unfused_width_ = std::max<size_t>(unfused_width_, ffn.down.matrix->inputs());
    }
  }
}

ScratchPlan ScratchPlanner::Plan(const StepShape& shape, bool with_residual) {
  const size_t rows = shape.rows;
  ScratchPlan plan;
  Layout lasting;
  plan.residual = lasting.Add<float>(with_residual ? rows * spec_.hidden_size : 0);
  plan.results = lasting.Add<SampleResult>(shape.logit_rows);

  Layout layers(lasting.size());
  plan.normed = layers.Add<std::byte>(rows * normed_row_bytes_);
  size_t workspace = MatMulWorkspace(shape.rows);
  for (const Mixer* mixer : mixers_) {
    workspace = std::max(workspace, mixer->WorkspaceBytes(device_, shape));
  }
  plan.workspace = layers.Add<std::byte>(workspace);

  Layout mixer(layers.size());
  plan.mixer = {.projected = mixer.Add<float>(rows * mixer_widths_.projected),
                .extra = mixer.Add<float>(rows * mixer_widths_.extra)};
  // A layer's two blocks take turns in the same room, unless they run side by side.
  Layout feed_forward(spec_.parallel_blocks ? mixer.size() : layers.size());
  plan.ffn = {.hidden = feed_forward.Add<std::byte>(rows * hidden_row_bytes_),
              .gate_and_up = feed_forward.Add<float>(rows * 2 * unfused_width_)};
  if (experts_.layers() > 0) {
    plan.experts =
        PlanExpertBuffers(spec_, experts_, has_shared_expert_, device_, shape.rows, feed_forward);
  }

  Layout logits(lasting.size());
  plan.logit_chunk_rows = std::min(shape.logit_rows, max_logit_rows_);
  plan.logit_stride = RoundUp(spec_.vocab_size, 16);
  if (shape.logit_rows > 0) {
    const DeviceMatrix& head = *weights_.head.linear.matrix;
    const size_t count = static_cast<size_t>(plan.logit_chunk_rows) * plan.logit_stride;
    plan.head_input = logits.Add<std::byte>(plan.logit_chunk_rows * InputRowBytes(head));
    plan.logits = logits.Add<float>(count);
    plan.logit_workspace = logits.Add<std::byte>(
        std::max(count * sizeof(float), device_.MatMulWorkspace(head, plan.logit_chunk_rows)));
  }

  Layout all(std::max({mixer.size(), feed_forward.size(), logits.size()}));
  plan.inputs = all.Add<std::byte>(LayOutInputs(shape).bytes);
  plan.bytes = all.size();
  return plan;
}

size_t ScratchPlanner::MatMulWorkspace(int rows) {
  const auto [entry, is_new] = matmul_workspaces_.try_emplace(rows, 0);
  if (is_new) {
    for (const DeviceMatrix* matrix : layer_matrices_) {
      entry->second = std::max(entry->second, device_.MatMulWorkspace(*matrix, rows));
    }
  }
  return entry->second;
}

}  // namespace spillway
