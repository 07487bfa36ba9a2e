#pragma once

#include <vector>

#include "engine/experts/cache/expert_slots.h"
#include "engine/experts/cache/layer_planner.h"
#include "engine/experts/cache/miss_costs.h"
#include "engine/experts/expert_stats.h"
#include "engine/experts/host/host_tier.h"

namespace spillway {

// Uses the time until the next layer is routed, in which no transfer would run. It fetches what
// that layer is predicted to miss, and then misses of this layer that are hot enough to be cached.
// It never reads from the disk.
class Prefetcher {
 public:
  // All of these must outlive it. It counts its predictions and prefetches in `stats`.
  Prefetcher(const ExpertLayout& layout, ExpertSlots& slots, const HostTier& host,
             const CostModel& transfer_cost, ExpertStats& stats)
      : layout_(layout), slots_(slots), host_(host), transfer_cost_(transfer_cost), stats_(stats) {}

  void BeginStep() { predicted_layer_ = -1; }
  // Compares a layer's real choices with the prediction for it, if there was one.
  void CheckPrediction(int layer, const StepStaging& step);
  // Call it once the layer's own transfers have started. `host_seconds` is how long the CPU should
  // need for its misses. `predicted`, which may be null, passes once step.predicted is written.
  absl::Status Prefetch(int layer, const LayerPlan& plan, const StepStaging& step,
                        double host_seconds, Fence* predicted);

 private:
  [[nodiscard]] int room(int layer) const;
  [[nodiscard]] bool IsFetchable(RecordId record) const;
  void ListPredictedMisses(const StepStaging& step);

  const ExpertLayout& layout_;
  ExpertSlots& slots_;
  const HostTier& host_;
  const CostModel& transfer_cost_;
  ExpertStats& stats_;
  int predicted_layer_ = -1;
  std::vector<Choice> prediction_;  // a copy, since the next prediction overwrites the original
  std::vector<RecordId> wanted_;
};

}  // namespace spillway
