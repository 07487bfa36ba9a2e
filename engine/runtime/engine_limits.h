#pragma once

// What a budget leaves room for.

#include "engine/experts/expert_store.h"
#include "engine/kv/kv_cache.h"
#include "engine/runtime/engine.h"
#include "engine/runtime/scratch_plan.h"

namespace spillway {

// Of the `growable` bytes beside the weights, what resident experts may take. If they left less
// than a long prompt needs, offloading them would serve better.
size_t RoomForExperts(const ModelSpec& spec, KvFormat kv_format, const DeviceInfo& device,
                      int context, size_t growable);

struct CacheRoom {
  size_t pages = 0;
  size_t least_growable = 0;  // set, in place of `pages`, if they would be too few to be of use
};

// The pages that fit beside the experts' floor, the scratch of the smallest step and one state.
CacheRoom RoomForCache(const ModelSpec& spec, KvFormat kv_format, const ExpertPlan& experts,
                       ScratchPlanner& planner, int context, size_t growable, size_t extent);

// The same, given the size of that scratch.
CacheRoom RoomBesideScratch(const ModelSpec& spec, KvFormat kv_format, const ExpertPlan& experts,
                            size_t scratch_bytes, int context, size_t growable, size_t extent);

EngineLimits LimitsOf(const ModelSpec& spec, const DeviceInfo& device, bool offloaded,
                      int max_context, int max_sequences);

}  // namespace spillway
