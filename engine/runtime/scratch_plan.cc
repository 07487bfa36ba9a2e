#include "engine/runtime/scratch_plan.h"

#include <algorithm>

namespace spillway {
namespace {

constexpr size_t kMostLogitRows = 256;

size_t InputRowBytes(const DeviceMatrix& matrix) {
  return matrix.inputs() * SizeOf(matrix.input_type());
}

}  // namespace

int ProjectedStride(const ModelSpec& spec, Mixer mixer) {
  const auto [heads, kv_heads, head_dim] = spec.attention;
  switch (mixer) {
    case Mixer::kAttention:
      return ((spec.gated_attention ? 2 : 1) * heads + 2 * kv_heads) * head_dim;
    case Mixer::kDeltaNet:
      return RoundUp(spec.delta_net.projected_width(), 4);
  }
  return 0;
}

ScratchPlanner::ScratchPlanner(const ModelSpec& spec, const DeviceWeights& weights,
                               ExpertLayout experts, const Device& device, size_t logit_bytes)
    : spec_(spec),
      weights_(weights),
      experts_(std::move(experts)),
      device_(device),
      most_logit_rows_(static_cast<int>(
          std::clamp<size_t>(logit_bytes / (sizeof(float) * spec.vocab_size), 1, kMostLogitRows))) {
  for (const LayerSpec& layer : spec.layers) {
    mixers_.insert(layer.mixer);
    projected_width_ = std::max<size_t>(projected_width_, ProjectedStride(spec, layer.mixer));
  }
  const auto reads_normed = [&](const DeviceLinear& linear) {
    layer_matrices_.push_back(linear.matrix.get());
    normed_row_bytes_ = std::max(normed_row_bytes_, InputRowBytes(*linear.matrix));
  };
  for (const DeviceLayer& layer : weights.layers) {
    for (const NormedLinear& part : layer.mixer.inputs) reads_normed(part.linear);
    for (const NormedLinear& part : layer.ffn_input) reads_normed(part.linear);
    if (layer.mixer.output.matrix) reads_normed(layer.mixer.output);
    if (layer.router.linear.matrix) reads_normed(layer.router.linear);
    for (const NormedLinear& part : layer.separate_shared_gate) reads_normed(part.linear);
    has_shared_expert_ = has_shared_expert_ || layer.has_shared_expert;
    if (!layer.down.matrix) continue;
    layer_matrices_.push_back(layer.down.matrix.get());
    hidden_row_bytes_ = std::max(hidden_row_bytes_, InputRowBytes(*layer.down.matrix));
    if (layer.ffn_input.size() > 1) {
      unfused_width_ = std::max<size_t>(unfused_width_, layer.down.matrix->inputs());
    }
  }
}

ScratchPlan ScratchPlanner::Plan(const StepShape& shape, bool with_residual) {
  const size_t rows = shape.rows;
  const HeadShape& heads = spec_.attention;
  ScratchPlan plan;
  Layout lasting;
  plan.residual = lasting.Add<float>(with_residual ? rows * spec_.hidden_size : 0);
  plan.results = lasting.Add<SampleResult>(shape.logit_rows);

  Layout layers(lasting.size());
  plan.normed = layers.Add<std::byte>(rows * normed_row_bytes_);
  plan.workspace =
      layers.Add<std::byte>(std::max(LayerWorkspace(shape.rows), MixerWorkspace(shape)));
  Layout mixer(layers.size());
  plan.projected = mixer.Add<float>(rows * projected_width_);
  if (spec_.gated_attention && mixers_.contains(Mixer::kAttention)) {
    plan.ungated = mixer.Add<float>(rows * (heads.heads + 2 * heads.kv_heads) * heads.head_dim);
  }
  Layout feed_forward(spec_.parallel_blocks ? mixer.size() : layers.size());
  plan.hidden = feed_forward.Add<std::byte>(rows * hidden_row_bytes_);
  plan.gate_and_up = feed_forward.Add<float>(rows * 2 * unfused_width_);
  if (experts_.layers() > 0) plan.experts = PlanExperts(shape.rows, feed_forward);

  Layout logits(lasting.size());
  plan.logit_chunk_rows = std::min(shape.logit_rows, most_logit_rows_);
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

ExpertBuffers ScratchPlanner::PlanExperts(int rows, Layout& layout) const {
  const int choices = rows * spec_.experts.top_k;
  const size_t hidden_size = spec_.hidden_size;
  size_t workspace = 0;
  for (const ExpertFormat& format : experts_.formats) {
    workspace = std::max(workspace, device_.ExpertsWorkspace(format, choices));
  }
  const int stride = has_shared_expert_ ? GatedRouterOutputs(experts_.experts) : experts_.experts;
  const size_t logits = static_cast<size_t>(rows) * stride;
  return {.input = layout.Add<std::byte>(rows * hidden_size * SizeOf(DType::kF16)),
          .logit_stride = stride,
          .logits = layout.Add<float>(logits),
          .predicted_logits = layout.Add<float>(logits),
          .choices = layout.Add<Choice>(choices),
          .predicted = layout.Add<Choice>(choices),
          .places = layout.Add<int32_t>(choices),
          .place_rows = layout.Add<int32_t>(choices),
          .jobs = layout.Add<ExpertJob>(choices),
          .outputs = layout.Add<float>(hidden_size * choices * experts_.slices),
          .workspace = layout.Add<std::byte>(workspace),
          .shared = layout.Add<float>(has_shared_expert_ ? rows * hidden_size : 0)};
}

size_t ScratchPlanner::MixerWorkspace(const StepShape& shape) const {
  size_t bytes = 0;
  for (const Mixer mixer : mixers_) {
    switch (mixer) {
      case Mixer::kAttention:
        bytes = std::max(bytes, device_.AttentionWorkspace(spec_.attention, shape.sequences));
        break;
      case Mixer::kDeltaNet:
        bytes = std::max(bytes,
                         device_.DeltaNetWorkspace(spec_.delta_net, shape.rows, shape.sequences));
        break;
    }
  }
  return bytes;
}

size_t ScratchPlanner::LayerWorkspace(int rows) {
  const auto [entry, is_new] = layer_workspaces_.try_emplace(rows, 0);
  if (is_new) {
    for (const DeviceMatrix* matrix : layer_matrices_) {
      entry->second = std::max(entry->second, device_.MatMulWorkspace(*matrix, rows));
    }
  }
  return entry->second;
}

}  // namespace spillway
