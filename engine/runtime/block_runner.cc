#include "engine/runtime/block_runner.h"

#include <algorithm>

namespace spillway {

absl::StatusOr<std::unique_ptr<BlockRunner>> BlockRunner::Create(Device& device,
                                                                 const ModelSpec& spec) {
  auto runner = std::make_unique<BlockRunner>(device, spec);
  SPILLWAY_RETURN_IF_ERROR(runner->Allocate());
  return runner;
}

BlockRunner::BlockRunner(Device& device, const ModelSpec& spec)
    : device_(device), layers_(spec.layers), spec_(spec), budget_(device.info().total_memory) {}

BlockRunner::~BlockRunner() { device_.InsertFence()->Wait().IgnoreError(); }

absl::Status BlockRunner::Allocate() {
  const size_t bytes = sizeof(float) * kMaxRows * std::max(spec_.hidden_size, spec_.experts.count);
  const StepShape largest = {.rows = kMaxRows,
                             .sequences = 1,
                             .pages = static_cast<size_t>(CeilDiv(spec_.max_context, kPageTokens))};
  SPILLWAY_ASSIGN_OR_RETURN(input_, device_.AllocateStaging(bytes));
  SPILLWAY_ASSIGN_OR_RETURN(output_, device_.AllocateStaging(bytes));
  SPILLWAY_ASSIGN_OR_RETURN(step_inputs_, device_.AllocateStaging(LayOutInputs(largest).bytes));
  const size_t extent = ChooseExtent(budget_.limit(), device_.info().granule);
  SPILLWAY_ASSIGN_OR_RETURN(kv_, Region::Create(device_, extent, budget_, Pool::kKv));
  SPILLWAY_ASSIGN_OR_RETURN(states_, Region::Create(device_, extent, budget_, Pool::kStates));
  SPILLWAY_ASSIGN_OR_RETURN(scratch_, Region::Create(device_, extent, budget_, Pool::kScratch));
  return absl::OkStatus();
}

absl::Status BlockRunner::Load(BlockKind kind, int layer, const LayerWeights& weights) {
  Unload();
  kind_ = kind;
  spec_.layers = {layers_.at(layer)};
  WeightUploader uploader(device_);
  weights_.layers.push_back(UploadLayer(weights, spec_, 0, KvFormat::kF16, uploader));
  SPILLWAY_RETURN_IF_ERROR(uploader.status());
  cache_ =
      std::make_unique<KvCache>(*kv_, KvShapeOf(spec_, KvFormat::kF16), /*slots=*/1, states_.get());
  planner_ = std::make_unique<ScratchPlanner>(spec_, weights_, ExpertLayout(), device_, 0);
  return absl::OkStatus();
}

void BlockRunner::Unload() {
  planner_.reset();
  weights_.layers.clear();
}

int BlockRunner::output_width() const {
  return kind_ == BlockKind::kRouter ? weights_.layers[0].experts.router.linear.matrix->outputs()
                                     : spec_.hidden_size;
}

absl::Status BlockRunner::Run(int first_position, int rows, const BlockObserver* observer) {
  SPILLWAY_CHECK(planner_ != nullptr && rows >= 1 && rows <= kMaxRows);
  const bool mixes = kind_ == BlockKind::kMixer;
  const std::vector<int32_t> tokens(rows);
  const StepPlan step = {{{.first_position = first_position, .tokens = tokens}}};
  const StepShape shape = ShapeOf(step);
  const InputLayout inputs = LayOutInputs(shape);
  const ScratchPlan plan = planner_->Plan(shape);
  Layout all(plan.bytes);
  const size_t output_count = static_cast<size_t>(rows) * output_width();
  const Placed<float> output = all.Add<float>(output_count);
  if (!scratch_->GrowTo(all.size()) ||
      (mixes && !cache_->Reserve(cache_->MissingPages(0, first_position + rows),
                                 cache_->MissingStates(0)))) {
    return absl::ResourceExhaustedError("no memory for a block's activations");
  }

  std::byte* scratch = scratch_->base();
  float* residual = plan.residual.In(scratch);
  if (mixes) {
    cache_->Extend(0, first_position + rows);
    WriteInputs(step, shape, *cache_, step_inputs_.get());
    device_.CopyIn(plan.inputs.In(scratch), step_inputs_.get(), inputs.bytes);
  }
  device_.CopyIn(residual, input(), sizeof(float) * rows * spec_.hidden_size);
  const ExpertStore no_experts;
  const ForwardPass pass = {device_, spec_, weights_, no_experts, *cache_, shape,
                            inputs,  plan,  scratch,  residual,   nullptr};
  if (observer != nullptr) {
    QueueObserved(pass, *observer);
  } else {
    QueueOutput(pass, output.In(scratch));
    device_.CopyOut(output_.get(), output.In(scratch), sizeof(float) * output_count);
  }
  return device_.InsertFence()->Wait();
}

void BlockRunner::QueueObserved(const ForwardPass& pass, const BlockObserver& observer) const {
  const DeviceLayer& layer = weights_.layers[0];
  const StepContext step = pass.Context();
  // The block's own norm may be fused into a matmul, and then writes nothing.
  const auto observe_input = [&](const DeviceNorm& weights, const NormedLinear& reader) {
    NormOp norm = step.NormFor(weights, reader, step.normed);
    norm.output_order = norm.output_places = nullptr;
    device_.Run(norm);
    observer.input(norm.output, norm.rows);
  };
  if (kind_ == BlockKind::kRouter) {
    observe_input(layer.experts.shared.norm, layer.experts.router);
  } else if (kind_ == BlockKind::kMixer) {
    observe_input(layer.mixer.norm, layer.mixer.inputs[0]);
    observer.inner(QueueMixer(step, layer.mixer, pass.plan.mixer), step.shape.rows);
  } else {
    observe_input(layer.ffn.norm, layer.ffn.inputs[0]);
    observer.inner(QueueFeedForward(step, layer.ffn, pass.plan.ffn), step.shape.rows);
  }
}

void BlockRunner::QueueOutput(const ForwardPass& pass, float* output) const {
  const DeviceLayer& layer = weights_.layers[0];
  const StepContext step = pass.Context();
  const Rows target = {output, DType::kF32, output_width()};
  if (kind_ == BlockKind::kRouter) {
    step.ProjectSideBySide(layer.experts.shared.norm, {&layer.experts.router, 1}, output,
                           target.stride);
  } else if (kind_ == BlockKind::kMixer) {
    device_.Run(
        step.MatMul(layer.mixer.output, QueueMixer(step, layer.mixer, pass.plan.mixer), target));
  } else {
    device_.Run(
        step.MatMul(layer.ffn.down, QueueFeedForward(step, layer.ffn, pass.plan.ffn), target));
  }
}

}  // namespace spillway
