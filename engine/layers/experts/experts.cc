#include "engine/layers/experts/experts.h"

#include <algorithm>
#include <array>

#include "base/sizes.h"
#include "engine/experts/cache/choices_fence.h"

namespace spillway {
namespace {

// The experts' logits, the shared one's gate, and padding: cuBLAS is slow with an odd count.
int GatedRouterOutputs(int experts) { return RoundUp(experts + 1, 8); }

}  // namespace

DeviceExpertBlock UploadExpertBlock(const FeedForwardWeights& source, WeightUploader& uploader) {
  DeviceExpertBlock block = {.shared = UploadFeedForward(source, uploader),
                             .has_shared_expert = source.shared_expert_gate.has_value()};
  const LinearWeights& router = source.router.value();
  if (source.shared_expert_gate) {
    const std::array parts = {&router, &*source.shared_expert_gate};
    if (CanSelectOutputs(parts)) {
      const int outputs = GatedRouterOutputs(OutputsOf(router.matrix));
      block.router = uploader.PutAfter(source.norm, ConcatenateOutputs(parts, outputs));
      return block;
    }
    block.separate_shared_gate.push_back(uploader.PutAfter(source.norm, *parts[1]));
  }
  block.router = uploader.PutAfter(source.norm, router);
  return block;
}

ExpertBuffers PlanExpertBuffers(const ModelSpec& spec, const ExpertLayout& experts,
                                bool has_shared_expert, const Device& device, int rows,
                                Layout& layout) {
  const int choices = rows * spec.experts.top_k;
  const size_t hidden_size = spec.hidden_size;
  size_t workspace = 0;
  for (const ExpertFormat& format : experts.formats) {
    workspace = std::max(workspace, device.ExpertsWorkspace(format, choices));
  }
  const int stride = has_shared_expert ? GatedRouterOutputs(experts.experts) : experts.experts;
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
          .outputs = layout.Add<float>(hidden_size * choices * experts.slices),
          .workspace = layout.Add<std::byte>(workspace),
          .shared = layout.Add<float>(has_shared_expert ? rows * hidden_size : 0)};
}

absl::Status ExpertPass::Queue(int index, const DeviceExpertBlock& block,
                               const DeviceExpertBlock* next) const {
  const ExpertFormat& format = experts.layout.formats[index];
  const int choices = step.shape.rows * step.spec.experts.top_k;

  const Rows input = {buffers.input.In(step.scratch), DType::kF16, step.spec.hidden_size};
  NormOp norm = step.NormFor(block.shared.norm, block.router, buffers.input.In(step.scratch));
  const bool shares_input = norm.output.dtype == input.dtype && norm.output_order == nullptr;
  if (!shares_input) {
    norm.output = input;
    norm.output_order = norm.output_places = nullptr;
    step.device.Run(norm);
  }
  RouteOp route =
      Route(block, shares_input ? buffers.input.In(step.scratch) : step.normed, buffers.logits);
  route.choices = buffers.choices.In(step.scratch);
  route.places = buffers.places.In(step.scratch);
  route.place_rows = buffers.place_rows.In(step.scratch);
  route.input = input;
  ExpertsOp compute = {
      .format = format,
      .activation = step.spec.activation,
      .choices = choices,
      .job_rows = std::min(JobRows(choices, step.spec.experts.count), step.shape.rows),
      .input = input,
      .place_rows = route.place_rows,
      .outputs = buffers.outputs.In(step.scratch),
      .workspace = buffers.workspace.In(step.scratch)};
  CombineOp combine = {.rows = step.shape.rows,
                       .width = step.spec.hidden_size,
                       .top_k = step.spec.experts.top_k,
                       .slices = format.slices,
                       .choices = route.choices,
                       .places = route.places,
                       .outputs = compute.outputs,
                       .residual = step.residual};

  if (experts.cache == nullptr) {
    route.jobs = buffers.jobs.In(step.scratch);
    route.records = experts.resident[index].get();
    route.record_bytes = format.record_bytes();
    compute.routed_jobs = route.jobs;
    compute.routed_job_count = MaxJobs(choices, step.spec.experts.count);
    step.device.Run(route);
    step.device.Run(compute);
    QueueSharedExpert(block, combine);
  } else {
    experts.cache->AddHostCopies(route);
    ChoicesFence routed(step.device, route);
    step.device.Run(route);
    // The device runs these while the host plans for the choices.
    const std::unique_ptr<Fence> predicted =
        experts.cache->WantsPrediction(index) ? Predict(*next) : nullptr;
    QueueSharedExpert(block, combine);
    SPILLWAY_RETURN_IF_ERROR(
        experts.cache->Compute(index, compute, routed, predicted.get(), combine));
  }
  step.device.Run(combine);
  return absl::OkStatus();
}

// Queues the router's norm and matmul, and returns the op that reads them.
RouteOp ExpertPass::Route(const DeviceExpertBlock& block, std::byte* normed,
                          Placed<float> target) const {
  float* logits = target.In(step.scratch);
  const int stride = buffers.logit_stride;
  const NormOp input = step.NormFor(block.shared.norm, block.router, normed);
  step.device.RunPair(
      input, step.MatMul(block.router.linear, input.output, {logits, DType::kF32, stride}));
  return {.rows = step.shape.rows,
          .experts = step.spec.experts.count,
          .top_k = step.spec.experts.top_k,
          .normalise_weights = step.spec.experts.normalise_weights,
          .logits = logits,
          .other_columns = stride - step.spec.experts.count};
}

// One layer changes the residual little, so the next layer's router, run early, mostly picks the
// experts that it will pick in its turn.
std::unique_ptr<Fence> ExpertPass::Predict(const DeviceExpertBlock& next) const {
  RouteOp route = Route(next, step.normed, buffers.predicted_logits);
  route.choices = buffers.predicted.In(step.scratch);
  experts.cache->AddPrediction(route);
  auto predicted = std::make_unique<ChoicesFence>(step.device, route);
  step.device.Run(route);
  return predicted;
}

void ExpertPass::QueueSharedExpert(const DeviceExpertBlock& block, CombineOp& combine) const {
  if (!block.has_shared_expert) return;
  float* gate = buffers.logits.In(step.scratch) + step.spec.experts.count;
  float* shared = buffers.shared.In(step.scratch);
  step.ProjectSideBySide(block.shared.norm, block.separate_shared_gate, gate, buffers.logit_stride);
  step.device.Run(step.MatMul(block.shared.down,
                              QueueFeedForward(step, block.shared, shared_buffers),
                              {shared, DType::kF32, step.spec.hidden_size}));
  combine.shared = shared;
  combine.shared_gate = gate;
  combine.gate_stride = buffers.logit_stride;
}

}  // namespace spillway
