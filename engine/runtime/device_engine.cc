#include "engine/runtime/device_engine.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/progress.h"
#include "engine/runtime/engine_limits.h"

namespace spillway {
namespace {

constexpr size_t kMinStagingBytes = 256 * kKiB;
// A step with this many rows can look stuck. It gets a fence, or milestone, every few layers, which
// Collect reports to the watchdog as progress.
constexpr int kRowsOfLongStep = 512;
constexpr int kLayersBetweenMilestones = 4;
// The position of a state while only some of its layers have taken a step.
constexpr int kBetweenPositions = -1;

int LengthAfter(const SequenceStep& step) {
  return step.first_position + static_cast<int>(step.tokens.size());
}

void AdvanceStates(RecurrentStates& states, const StepPlan& plan, bool finishes) {
  for (const SequenceStep& step : plan.sequences) {
    states.Advance(step.slot, plan.first_layer == 0 ? step.first_position : kBetweenPositions,
                   finishes ? LengthAfter(step) : kBetweenPositions);
  }
}

// By default the prefix cache takes less where something else could use the memory: offloaded
// experts, or the other programs on a host.
size_t PrefixCacheBytes(const EngineOptions& options, const DeviceInfo& device, bool offloaded,
                        size_t growable) {
  const bool contested = offloaded || (!device.has_own_memory() && !options.memory_budget);
  return options.prefix_cache_bytes.value_or(growable / (contested ? 8 : 2));
}

}  // namespace

DeviceEngine::DeviceEngine(Device& device, ModelSpec spec, DeviceWeights weights, size_t budget)
    : device_(device),
      spec_(std::move(spec)),
      weights_(std::move(weights)),
      budget_(budget),
      graphs_(device) {}

DeviceEngine::~DeviceEngine() { device_.InsertFence()->Wait().IgnoreError(); }

absl::Status DeviceEngine::Start(const ModelSource& model, const EngineOptions& options) {
  const DeviceInfo& info = device_.info();
  const int context = options.max_context.value_or(spec_.max_context);
  const size_t growable = budget_.limit() - std::min(budget_.limit(), weights_.bytes);
  SPILLWAY_ASSIGN_OR_RETURN(
      const ExpertPlan plan,
      PlanExperts(model, info, RoomForExperts(spec_, options.kv_format, info, context, growable),
                  options.experts));
  const size_t beside_experts = growable - std::min(growable, plan.FloorBytes());
  const size_t extent = ChooseExtent(beside_experts, info.granule);
  planner_ = std::make_unique<ScratchPlanner>(spec_, weights_, plan.layout, device_,
                                              std::min(beside_experts / 32, 128 * kMiB));
  const CacheRoom room =
      RoomForCache(spec_, options.kv_format, plan, *planner_, context, growable, extent);
  if (room.pages == 0) return DoesNotFit({weights_.bytes + room.least_growable}, info, options);
  max_pages_ = room.pages;
  limits_ = LimitsOf(spec_, info, plan.offloaded,
                     static_cast<int>(std::min<size_t>(context, max_pages_ * kPageTokens)),
                     options.max_sequences);

  const std::vector<int32_t> tokens(options.max_sequences);
  SPILLWAY_ASSIGN_OR_RETURN(slot_tokens_.buffer,
                            device_.UploadBytes(tokens.data(), tokens.size() * sizeof(int32_t)));
  SPILLWAY_ASSIGN_OR_RETURN(masks_,
                            device_.AllocateStaging(sizeof(uint32_t) * MaskWords(spec_.vocab_size) *
                                                    options.max_sequences));
  SPILLWAY_CHECK(budget_.Take(Pool::kWeights, weights_.bytes));
  SPILLWAY_ASSIGN_OR_RETURN(experts_, LoadExperts(model, plan, device_, budget_, extent,
                                                  options.experts, options.loader_threads));
  const KvShape shape = KvShapeOf(spec_, options.kv_format);
  const size_t prefix_bytes = PrefixCacheBytes(options, info, plan.offloaded, beside_experts);
  memory_ = std::make_unique<StepMemory>(device_, budget_, extent, experts_.cache.get());
  SPILLWAY_RETURN_IF_ERROR(memory_->Init(shape, options.max_sequences, prefix_bytes));
  limits_.state_tokens =
      static_cast<int64_t>(CeilDiv(shape.state_bytes(), shape.page_bytes())) * kPageTokens;
  if (prefix_bytes > shape.state_bytes()) limits_.prefix_page_tokens = kPageTokens;
  return absl::OkStatus();
}

ExpertStats DeviceEngine::expert_stats() const {
  return experts_.cache ? experts_.cache->stats() : ExpertStats{};
}

int64_t DeviceEngine::spare_tokens() const {
  const CacheCounts counts = memory_->prefixes().counts();
  // max_pages_ counts the pages that fit beside one state.
  const int64_t pages = static_cast<int64_t>(max_pages_) - static_cast<int64_t>(counts.live_pages);
  const int64_t states = 1 - static_cast<int64_t>(counts.live_states);
  return std::max<int64_t>(pages * kPageTokens + states * limits_.state_tokens, 0);
}

bool DeviceEngine::Submit(const StepPlan& plan) {
  SPILLWAY_CHECK(!plan.sequences.empty() && submitted_ - collected_ < flights_.size());
  const int end_layer = plan.end_layer == 0 ? limits_.layers : plan.end_layer;
  const bool finishes = end_layer == limits_.layers;
  const bool split = plan.first_layer > 0 || !finishes;
  const StepShape shape = ShapeOf(plan);
  const InputLayout inputs = LayOutInputs(shape);
  const ScratchPlan scratch_plan = planner_->Plan(shape, !split);
  KvCache& cache = memory_->cache();
  const size_t residual_bytes = split ? sizeof(float) * shape.rows * spec_.hidden_size : 0;
  // An unfinished split step keeps its residual until another is sure to replace it.
  StepNeeds needs = {.scratch_bytes = std::max(scratch_plan.bytes, split_.scratch_bytes),
                     .residual_bytes = std::max(residual_bytes, split_.residual_bytes)};
  for (const SequenceStep& step : plan.sequences) {
    needs.missing_pages += cache.MissingPages(step.slot, LengthAfter(step));
    needs.missing_states += cache.MissingStates(step.slot);
  }
  StepInFlight& flight = flights_[submitted_ % flights_.size()];
  Layout staging(inputs.bytes);
  flight.results = staging.Add<SampleResult>(shape.logit_rows);
  if (!GrowStaging(flight, staging.size()) || !memory_->Reserve(needs, collected_ == submitted_))
    return false;
  if (experts_.cache && !experts_.cache->Prepare(shape.rows)) return false;

  if (split) TrackSplitStep(plan, !finishes, residual_bytes, scratch_plan.bytes);
  if (RecurrentStates* states = cache.states()) AdvanceStates(*states, plan, finishes);
  flight.result_counts.clear();
  for (const SequenceStep& step : plan.sequences) {
    cache.Extend(step.slot, LengthAfter(step));
    flight.result_counts.push_back(finishes ? LogitRowsOf(step) : 0);
  }
  std::byte* scratch = memory_->scratch();
  WriteInputs(plan, shape, cache, flight.staging.get());
  device_.CopyIn(scratch_plan.inputs.In(scratch), flight.staging.get(), inputs.bytes);
  float* residual =
      split ? reinterpret_cast<float*>(memory_->residual()) : scratch_plan.residual.In(scratch);
  const ForwardPass pass = {
      device_,      spec_,   weights_, experts_,           cache,      shape, inputs,
      scratch_plan, scratch, residual, slot_tokens_.get(), plan.logits};
  const auto queue = [&] { flight.queued = pass.Queue(plan.first_layer, end_layer); };
  if (shape.is_decode() && !split && !experts_.cache && plan.logits == nullptr) {
    graphs_.Run(shape.rows, queue);
  } else if (shape.rows >= kRowsOfLongStep) {
    flight.queued = QueueWithMilestones(pass, plan.first_layer, end_layer, flight);
  } else {
    queue();
  }
  if (finishes) {
    device_.CopyOut(flight.results.In(flight.staging.get()), scratch_plan.results.In(scratch),
                    shape.logit_rows * sizeof(SampleResult));
  }
  flight.done = device_.InsertFence();
  ++submitted_;
  return true;
}

absl::Status DeviceEngine::QueueWithMilestones(const ForwardPass& pass, int first_layer,
                                               int end_layer, StepInFlight& flight) {
  for (int layer = first_layer; layer < end_layer; layer += kLayersBetweenMilestones) {
    if (layer > first_layer) flight.milestones.push_back(device_.InsertFence());
    SPILLWAY_RETURN_IF_ERROR(
        pass.Queue(layer, std::min(layer + kLayersBetweenMilestones, end_layer)));
  }
  return absl::OkStatus();
}

absl::StatusOr<StepResult> DeviceEngine::Collect() {
  SPILLWAY_CHECK(collected_ < submitted_);
  StepInFlight& flight = flights_[collected_++ % flights_.size()];
  SPILLWAY_RETURN_IF_ERROR(flight.queued);
  for (const std::unique_ptr<Fence>& milestone : std::exchange(flight.milestones, {})) {
    SPILLWAY_RETURN_IF_ERROR(milestone->Wait());
    NoteProgress();
  }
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

std::span<uint32_t> DeviceEngine::mask(int slot) {
  const size_t words = MaskWords(spec_.vocab_size);
  return {reinterpret_cast<uint32_t*>(masks_.get()) + slot * words, words};
}

PrefixCache* DeviceEngine::prefix_cache() {
  return limits_.prefix_page_tokens > 0 ? &memory_->prefixes() : nullptr;
}

void DeviceEngine::Release(int slot) {
  memory_->prefixes().Release(slot);
  if (std::ranges::count(split_.slots, slot) > 0) split_ = {};
}

void DeviceEngine::Trim() {
  SPILLWAY_CHECK(collected_ == submitted_);
  memory_->Trim(split_.residual_bytes);
}

void DeviceEngine::TrackSplitStep(const StepPlan& plan, bool unfinished, size_t residual_bytes,
                                  size_t scratch_bytes) {
  SPILLWAY_CHECK(plan.first_layer == 0 || split_.residual_bytes == residual_bytes);
  split_ = {.residual_bytes = unfinished ? residual_bytes : 0};
  // With recurrent states it cannot restart, so the steps between its parts must leave it room.
  if (unfinished && limits_.has_states()) split_.scratch_bytes = scratch_bytes;
  for (const SequenceStep& step : plan.sequences) {
    if (unfinished) split_.slots.push_back(step.slot);
  }
}

bool DeviceEngine::GrowStaging(StepInFlight& flight, size_t bytes) {
  if (bytes <= flight.staging_bytes) return true;
  const size_t rounded = std::bit_ceil(std::max(bytes, kMinStagingBytes));
  absl::StatusOr<Buffer> staging = device_.AllocateStaging(rounded);
  if (!staging.ok()) return false;
  flight.staging = *std::move(staging);
  flight.staging_bytes = rounded;
  return true;
}

}  // namespace spillway
