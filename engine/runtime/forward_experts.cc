// The forward pass through a layer with experts.

#include <algorithm>

#include "engine/experts/cache/choices_fence.h"
#include "engine/runtime/forward_pass.h"

namespace spillway {

absl::Status ForwardPass::MixExperts(int layer_index) const {
  const DeviceLayer& layer = weights.layers[layer_index];
  const std::vector<int>& model_layers = experts.layout.model_layers;
  const auto index =
      static_cast<int>(std::ranges::find(model_layers, layer_index) - model_layers.begin());
  const ExpertBuffers& buffers = plan.experts;
  const ExpertFormat& format = experts.layout.formats[index];
  const int choices = shape.rows * spec.experts.top_k;

  const Rows input = {buffers.input.In(scratch), DType::kF16, spec.hidden_size};
  NormOp norm = NormFor(layer.ffn_norm, layer.router, buffers.input.In(scratch));
  const bool shares_input = norm.output.dtype == input.dtype && norm.output_order == nullptr;
  if (!shares_input) {
    norm.output = input;
    norm.output_order = norm.output_places = nullptr;
    device.Run(norm);
  }
  RouteOp route =
      Route(layer, (shares_input ? buffers.input : plan.normed).In(scratch), buffers.logits);
  route.choices = buffers.choices.In(scratch);
  route.places = buffers.places.In(scratch);
  route.place_rows = buffers.place_rows.In(scratch);
  route.input = input;
  ExpertsOp compute = {.format = format,
                       .activation = spec.activation,
                       .choices = choices,
                       .job_rows = std::min(JobRows(choices, spec.experts.count), shape.rows),
                       .input = input,
                       .place_rows = route.place_rows,
                       .outputs = buffers.outputs.In(scratch),
                       .workspace = buffers.workspace.In(scratch)};
  CombineOp combine = {.rows = shape.rows,
                       .width = spec.hidden_size,
                       .top_k = spec.experts.top_k,
                       .slices = format.slices,
                       .choices = route.choices,
                       .places = route.places,
                       .outputs = compute.outputs,
                       .residual = residual};

  if (experts.cache == nullptr) {
    route.jobs = buffers.jobs.In(scratch);
    route.records = experts.resident[index].get();
    route.record_bytes = format.record_bytes();
    compute.routed_jobs = route.jobs;
    compute.routed_job_count = MaxJobs(choices, spec.experts.count);
    device.Run(route);
    device.Run(compute);
    RunSharedExpert(layer, combine);
  } else {
    experts.cache->AddHostCopies(route);
    ChoicesFence routed(device, route);
    device.Run(route);
    // The device does these while the host plans.
    const std::unique_ptr<Fence> predicted = experts.cache->WantsPrediction(index)
                                                 ? Predict(weights.layers[model_layers[index + 1]])
                                                 : nullptr;
    RunSharedExpert(layer, combine);
    SPILLWAY_RETURN_IF_ERROR(
        experts.cache->Compute(index, compute, routed, predicted.get(), combine));
  }
  device.Run(combine);
  return absl::OkStatus();
}

// Queues the router's norm and product, and returns the op that reads them.
RouteOp ForwardPass::Route(const DeviceLayer& layer, std::byte* normed,
                           Placed<float> target) const {
  float* logits = target.In(scratch);
  const int stride = plan.experts.logit_stride;
  const NormOp input = NormFor(layer.ffn_norm, layer.router, normed);
  device.RunPair(input, Product(layer.router.linear, input.output, {logits, DType::kF32, stride}));
  return {.rows = shape.rows,
          .experts = spec.experts.count,
          .top_k = spec.experts.top_k,
          .normalise_weights = spec.experts.normalise_weights,
          .logits = logits,
          .other_columns = stride - spec.experts.count};
}

// A layer changes the residual little, so the next router mostly chooses now what it will later.
std::unique_ptr<Fence> ForwardPass::Predict(const DeviceLayer& next) const {
  RouteOp route = Route(next, plan.normed.In(scratch), plan.experts.predicted_logits);
  route.choices = plan.experts.predicted.In(scratch);
  experts.cache->AddPrediction(route);
  auto predicted = std::make_unique<ChoicesFence>(device, route);
  device.Run(route);
  return predicted;
}

void ForwardPass::RunSharedExpert(const DeviceLayer& layer, CombineOp& combine) const {
  if (!layer.has_shared_expert) return;
  float* gate = plan.experts.logits.In(scratch) + spec.experts.count;
  float* shared = plan.experts.shared.In(scratch);
  ProjectSideBySide(layer.ffn_norm, layer.separate_shared_gate, gate, plan.experts.logit_stride);
  device.Run(
      Product(layer.down, FeedForwardHidden(layer), {shared, DType::kF32, spec.hidden_size}));
  combine.shared = shared;
  combine.shared_gate = gate;
  combine.gate_stride = plan.experts.logit_stride;
}

}  // namespace spillway
