#include "engine/runtime/engine_limits.h"

#include <algorithm>

namespace spillway {
namespace {

constexpr int kMinStepTokens = kPageTokens;
constexpr int kMinUsefulContext = 4 * kPageTokens;

// The most demanding step that a lone sequence of this length cannot do without.
StepShape SmallestStep(const ModelSpec& spec, int context) {
  return {.rows = kMinStepTokens,
          .sequences = 1,
          .max_rows = kMinStepTokens,
          .logit_rows = kMinStepTokens,
          .adjustments = static_cast<size_t>(spec.vocab_size),
          .pages = static_cast<size_t>(CeilDiv(context, kPageTokens))};
}

}  // namespace

size_t RoomForExperts(const ModelSpec& spec, KvFormat kv_format, const DeviceInfo& device,
                      int context, size_t growable) {
  // On the CPU, offloading means a file on disk, so it has to buy more.
  const int tokens = std::min(context, device.is_gpu() ? 32768 : 4096);
  const size_t scratch = std::max<size_t>(spec.hidden_size * 64 * kKiB, 8 * device.granule);
  const int states = device.is_gpu() ? 8 : 4;  // a few sequences, or one and its snapshots
  const KvShape shape = KvShapeOf(spec, kv_format);
  const size_t reserved =
      CeilDiv(tokens, kPageTokens) * shape.page_bytes() + states * shape.state_bytes() + scratch;
  return growable - std::min(growable, reserved);
}

CacheRoom RoomForCache(const ModelSpec& spec, KvFormat kv_format, const ExpertPlan& experts,
                       ScratchPlanner& planner, int context, size_t growable, size_t extent) {
  const size_t scratch_bytes = planner.Plan(SmallestStep(spec, context)).bytes;
  return RoomBesideScratch(spec, kv_format, experts, scratch_bytes, context, growable, extent);
}

CacheRoom RoomBesideScratch(const ModelSpec& spec, KvFormat kv_format, const ExpertPlan& experts,
                            size_t scratch_bytes, int context, size_t growable, size_t extent) {
  const KvShape shape = KvShapeOf(spec, kv_format);
  const size_t page_bytes = shape.page_bytes();
  const size_t state = RoundUp(shape.state_bytes(), extent);
  const size_t scratch = RoundUp(scratch_bytes, extent);
  // Offloaded experts have slots in whole extents, and their steps may keep a residual apart.
  const size_t for_experts =
      experts.offloaded ? RoundUp(experts.FloorBytes(), extent) +
                              RoundUp(sizeof(float) * kMinStepTokens * spec.hidden_size, extent)
                        : experts.FloorBytes();
  const size_t pages =
      (growable - std::min(growable, scratch + for_experts + state)) / extent * extent / page_bytes;
  const size_t min_pages = CeilDiv(std::min(context, kMinUsefulContext), kPageTokens);
  if (pages >= min_pages) return {.pages = pages};
  // A little more, since a larger budget takes its logits in larger chunks.
  return {.least_growable = for_experts + state + RoundUp(scratch + scratch / 8, extent) +
                            RoundUp(min_pages * page_bytes, extent) + extent};
}

EngineLimits LimitsOf(const ModelSpec& spec, const DeviceInfo& device, bool offloaded,
                      int max_context, int max_sequences) {
  EngineLimits limits = {.vocab_size = spec.vocab_size,
                         .max_sequences = max_sequences,
                         .max_context = max_context,
                         .min_step_tokens = kMinStepTokens,
                         .max_step_tokens = device.is_gpu() ? 4096 : 256,
                         .max_mixed_step_tokens = device.is_gpu() ? 1024 : 64,
                         .max_steps_in_flight = device.is_asynchronous() ? 2 : 1,
                         .layers = static_cast<int>(spec.layers.size())};
  if (offloaded) {
    // Each step reads the missing experts once, so prompts go in as few as memory allows.
    limits.max_step_tokens = device.is_gpu() ? 8192 : 1024;
    limits.max_mixed_step_tokens = 64;
    limits.max_steps_in_flight = 1;
    limits.layers_per_part = 1;
  }
  return limits;
}

}  // namespace spillway
