#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "engine/experts/cache/expert_slots.h"
#include "engine/experts/cache/layer_executor.h"
#include "engine/experts/cache/layer_planner.h"
#include "engine/experts/cache/prefetcher.h"
#include "engine/experts/cache/routing_trace.h"
#include "engine/experts/expert_stats.h"
#include "engine/experts/host/host_worker.h"

namespace spillway {

// The engine's interface to offloaded experts. The device caches their records in the slots of
// SlotPools. A hit is computed from its slot; a miss is either fetched into one or computed by the
// CPU. This class owns the memory and decides the number of slots. It passes each layer's work to a
// LayerPlanner, a LayerExecutor and a Prefetcher.
//
// The engine's thread makes all calls but the four after kMinSlots. An error leaves it unusable.
class ExpertCache {
 public:
  struct Parts {
    Device& device;
    ExpertLayout layout;
    int top_k = 0;
    ExpertOptions options;
    SlotPools pools;  // all the slots that it may ever have
    std::unique_ptr<Region> region;
    std::unique_ptr<ExpertPolicy> policy;
    std::unique_ptr<HostTier> host;
    std::unique_ptr<Device> host_device;  // computes the misses that are not fetched
  };

  // Starts with no slots; see Refill.
  explicit ExpertCache(Parts parts);
  ~ExpertCache();

  // Shrink leaves at least this many slots in each pool.
  static constexpr int kMinSlots = 2;

  [[nodiscard]] ExpertStats stats() const;
  // The size of all slots together.
  [[nodiscard]] size_t total_slot_bytes() const { return held_slot_bytes_; }
  [[nodiscard]] bool HasSlot(RecordId record) const { return slots_.tables().Has(record); }
  [[nodiscard]] const HostTier& host() const { return *parts_.host; }

  // Between steps. Frees about `bytes` by evicting the coldest records. False if it freed nothing.
  [[nodiscard]] bool Shrink(size_t bytes);
  // Between steps. Takes up to `spare_bytes` more for slots, and fills them. Only the first
  // call reads from the disk for that.
  void Refill(size_t spare_bytes);
  // Before each step. False if there is no host memory for it.
  [[nodiscard]] bool Prepare(int rows);

  // For each layer, the caller passes its RouteOp to AddHostCopies and runs it. If WantsPrediction,
  // it then runs the next layer's router early, with AddPrediction. Then it calls Compute.
  void AddHostCopies(RouteOp& route) const;
  [[nodiscard]] bool WantsPrediction(int layer) const;
  void AddPrediction(RouteOp& route) const { route.host_choices = step_.predicted.data(); }

  // Queues `op` for the records that the device computes, and completes `combine`, which the
  // caller then runs. The fences follow the two RouteOps; `predicted` may be null.
  absl::Status Compute(int layer, const ExpertsOp& op, Fence& routed, Fence* predicted,
                       CombineOp& combine);

 private:
  void Synchronize();
  void Resize(int slots);
  void FillSlotsFrom(int first);
  void PublishStats(const LayerPlan& plan);

  Parts parts_;
  MissCosts costs_;
  ExpertSlots slots_;
  std::atomic<size_t> held_slot_bytes_ = 0;
  Buffer staging_;
  size_t staging_bytes_ = 0;
  StepStaging step_;

  RoutingTrace trace_;
  ExpertStats totals_;
  mutable std::mutex published_mutex_;
  ExpertStats published_;

  std::unique_ptr<HostWorker> worker_;  // after the memory that it reads, so that it stops first
  LayerPlanner planner_;
  LayerExecutor executor_;
  Prefetcher prefetcher_;
};

}  // namespace spillway
