#include "engine/runtime/device_engine.h"

#include <algorithm>
#include <bit>

#include "engine/runtime/forward_pass.h"

namespace spillway {
namespace {

constexpr int kMinStepTokens = kPageTokens;
constexpr size_t kLeastStagingBytes = 256 * kKiB;
// A budget must hold this much of a sequence to be of any use.
constexpr int kLeastUsefulContext = 4 * kPageTokens;

size_t Growable(size_t budget, const DeviceWeights& weights) {
  return budget - std::min(budget, weights.bytes);
}

size_t LogitBytes(size_t growable_bytes) { return std::min(growable_bytes / 32, 128 * kMiB); }

KvShape KvShapeOf(const ModelSpec& spec) {
  return {static_cast<int>(spec.layers.size()), spec.attention};
}

// The most demanding step that a lone sequence of this length cannot do without.
StepShape SmallestStep(const ModelSpec& spec, int context) {
  return {.rows = kMinStepTokens,
          .sequences = 1,
          .most_rows = kMinStepTokens,
          .logit_rows = kMinStepTokens,
          .adjustments = static_cast<size_t>(spec.vocab_size),
          .pages = static_cast<size_t>(CeilDiv(context, kPageTokens))};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> DeviceEngine::Create(Device& device, const ModelSpec& spec,
                                                             DeviceWeights weights,
                                                             const EngineOptions& options) {
  auto engine = std::make_unique<DeviceEngine>(device, spec, std::move(weights),
                                               options.memory_budget.value_or(0));
  SPILLWAY_RETURN_IF_ERROR(engine->Start(options));
  return engine;
}

DeviceEngine::DeviceEngine(Device& device, ModelSpec spec, DeviceWeights weights, size_t budget)
    : device_(device),
      spec_(std::move(spec)),
      weights_(std::move(weights)),
      budget_(budget),
      planner_(spec_, weights_, device, LogitBytes(Growable(budget, weights_))),
      graphs_(device) {}

DeviceEngine::~DeviceEngine() { device_.InsertFence()->Wait().IgnoreError(); }

absl::Status DeviceEngine::Start(const EngineOptions& options) {
  const size_t extent = ChooseExtent(Growable(budget_.limit(), weights_), device_.info().granule);
  SPILLWAY_RETURN_IF_ERROR(SetLimits(options, extent));
  SPILLWAY_CHECK(budget_.Take(Pool::kWeights, weights_.bytes));
  const size_t addresses = RoundUp(budget_.spare(), extent);
  SPILLWAY_ASSIGN_OR_RETURN(auto kv_range, device_.ReserveAddresses(addresses));
  SPILLWAY_ASSIGN_OR_RETURN(auto scratch_range, device_.ReserveAddresses(addresses));
  kv_region_ = std::make_unique<Region>(std::move(kv_range), extent, budget_, Pool::kKv);
  scratch_ = std::make_unique<Region>(std::move(scratch_range), extent, budget_, Pool::kScratch);
  cache_ = std::make_unique<KvCache>(*kv_region_, KvShapeOf(spec_), options.max_sequences);
  const std::vector<int32_t> tokens(options.max_sequences);
  SPILLWAY_ASSIGN_OR_RETURN(slot_tokens_.buffer,
                            device_.UploadBytes(tokens.data(), tokens.size() * sizeof(int32_t)));
  return absl::OkStatus();
}

absl::Status DeviceEngine::SetLimits(const EngineOptions& options, size_t extent) {
  const int context = options.max_context.value_or(spec_.max_context);
  const size_t page_bytes = KvShapeOf(spec_).page_bytes();
  const size_t scratch = RoundUp(planner_.Plan(SmallestStep(spec_, context)).bytes, extent);
  const size_t growable = Growable(budget_.limit(), weights_);
  most_pages_ = (growable - std::min(growable, scratch)) / extent * extent / page_bytes;
  const size_t least_pages = CeilDiv(std::min(context, kLeastUsefulContext), kPageTokens);
  if (most_pages_ < least_pages) {
    // An eighth more, since a larger budget takes its logits in larger chunks.
    const size_t buffers =
        RoundUp(scratch + scratch / 8, extent) + RoundUp(least_pages * page_bytes, extent);
    return absl::OutOfRangeError(FormatBytes(weights_.bytes + buffers + extent));
  }
  const bool asynchronous = device_.info().asynchronous;
  limits_ = {.vocab_size = spec_.vocab_size,
             .max_sequences = options.max_sequences,
             .max_context = static_cast<int>(std::min<size_t>(context, most_pages_ * kPageTokens)),
             .min_step_tokens = kMinStepTokens,
             .max_step_tokens = asynchronous ? 4096 : 256,
             .max_mixed_step_tokens = asynchronous ? 1024 : 64,
             .max_steps_in_flight = asynchronous ? static_cast<int>(flights_.size()) : 1};
  return absl::OkStatus();
}

MemoryUsage DeviceEngine::memory() const {
  return {.budget = budget_.limit(),
          .weights = budget_.held(Pool::kWeights),
          .kv = budget_.held(Pool::kKv),
          .scratch = budget_.held(Pool::kScratch),
          .kv_growths = kv_region_->growths(),
          .scratch_growths = scratch_->growths()};
}

int64_t DeviceEngine::spare_tokens() const {
  return static_cast<int64_t>(most_pages_ - std::min(most_pages_, cache_->used_pages())) *
         kPageTokens;
}

bool DeviceEngine::Submit(const StepPlan& plan) {
  SPILLWAY_CHECK(!plan.sequences.empty() && submitted_ - collected_ < flights_.size());
  const StepShape shape = ShapeOf(plan);
  const InputLayout inputs = LayOutInputs(shape);
  const ScratchPlan scratch_plan = planner_.Plan(shape);
  const auto length_of = [](const SequenceStep& step) {
    return step.first_position + static_cast<int>(step.tokens.size());
  };
  size_t missing_pages = 0;
  for (const SequenceStep& step : plan.sequences)
    missing_pages += cache_->MissingPages(step.slot, length_of(step));
  Flight& flight = flights_[submitted_ % flights_.size()];
  Layout staging(inputs.bytes);
  flight.results = staging.Add<SampleResult>(shape.logit_rows);
  if (!GrowStaging(flight, staging.size()) || !FindMemory(missing_pages, scratch_plan.bytes))
    return false;

  flight.result_counts.clear();
  for (const SequenceStep& step : plan.sequences) {
    cache_->Extend(step.slot, length_of(step));
    flight.result_counts.push_back(LogitRowsOf(step));
  }
  std::byte* scratch = scratch_->base();
  WriteInputs(plan, shape, *cache_, flight.staging.get());
  device_.CopyIn(scratch_plan.inputs.In(scratch), flight.staging.get(), inputs.bytes);
  const ForwardPass pass = {device_, spec_,        weights_, *cache_,           shape,
                            inputs,  scratch_plan, scratch,  slot_tokens_.get()};
  if (shape.is_decode()) {
    graphs_.Run(shape.rows, [&] { pass.Queue(); });
  } else {
    pass.Queue();
  }
  device_.CopyOut(flight.results.In(flight.staging.get()), scratch_plan.results.In(scratch),
                  shape.logit_rows * sizeof(SampleResult));
  flight.done = device_.InsertFence();
  ++submitted_;
  return true;
}

absl::StatusOr<StepResult> DeviceEngine::Collect() {
  SPILLWAY_CHECK(collected_ < submitted_);
  const Flight& flight = flights_[collected_++ % flights_.size()];
  SPILLWAY_RETURN_IF_ERROR(flight.done->Wait());
  StepResult result;
  result.sequences.reserve(flight.result_counts.size());
  const SampleResult* next = flight.results.In(flight.staging.get());
  for (const int count : flight.result_counts) {
    result.sequences.push_back({{next, next + count}});
    next += count;
  }
  return result;
}

// A device that fails here fails the next step too, which reports it.
void DeviceEngine::Trim() {
  SPILLWAY_CHECK(collected_ == submitted_);
  scratch_->ShrinkTo(0);
  cache_->Compact(device_, 0).IgnoreError();
}

bool DeviceEngine::FindMemory(size_t missing_pages, size_t scratch_bytes) {
  const auto grow = [&] {
    return cache_->Reserve(missing_pages) && scratch_->GrowTo(scratch_bytes);
  };
  if (grow()) return true;
  if (collected_ != submitted_) return false;
  scratch_->ShrinkTo(scratch_bytes);
  if (grow()) return true;
  cache_->Compact(device_, missing_pages).IgnoreError();
  return grow();
}

bool DeviceEngine::GrowStaging(Flight& flight, size_t bytes) {
  if (bytes <= flight.staging_bytes) return true;
  const size_t rounded = std::bit_ceil(std::max(bytes, kLeastStagingBytes));
  absl::StatusOr<Buffer> staging = device_.AllocateStaging(rounded);
  if (!staging.ok()) return false;
  flight.staging = *std::move(staging);
  flight.staging_bytes = rounded;
  return true;
}

}  // namespace spillway
