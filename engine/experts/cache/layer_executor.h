#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "engine/experts/cache/expert_slots.h"
#include "engine/experts/cache/layer_planner.h"
#include "engine/experts/cache/miss_costs.h"
#include "engine/experts/host/host_tier.h"
#include "engine/experts/host/host_worker.h"

namespace spillway {

// Carries out a LayerPlan, keeping the CPU, the transfers and the device busy at the same time.
//
// The device's records go in waves of one ExpertsOp each, so that one wave is computed while the
// next arrive. A long prompt therefore uses only a few slots, and leaves the rest of the cache
// alone.
class LayerExecutor {
 public:
  // All of these must outlive it. `host_cost` learns from each of the worker's tasks.
  LayerExecutor(Device& device, const ExpertLayout& layout, ExpertSlots& slots, HostTier& host,
                HostWorker& worker, CostModel& host_cost, std::chrono::milliseconds stall_timeout)
      : device_(device),
        layout_(layout),
        slots_(slots),
        host_(host),
        worker_(worker),
        host_cost_(host_cost),
        stall_timeout_(stall_timeout) {}

  // Returns once `op` is queued for all of the device's records and the worker has its last task.
  // It adds the worker's share to `combine`. `plan` must stay unchanged until FinishOnHost returns.
  absl::Status Start(const LayerPlan& plan, const StepStaging& step, const ExpertsOp& op,
                     CombineOp& combine);
  // How long the worker's current task should take, or 0 if it has none.
  [[nodiscard]] double ExpectedHostSeconds() const;
  // Waits for the worker's current task, if any.
  absl::Status FinishOnHost();
  // Releases the slots of all waves. The caller must know that the device has finished them.
  void ReleaseWaves();

 private:
  struct Wave {
    std::vector<RecordId> records;  // held until the wave's op is known to be done
    std::unique_ptr<Fence> done;    // null if no later fetch of this layer could need the slots
  };

  absl::Status StartOnHost(int count, const LayerPlan& plan, const StepStaging& step,
                           CombineOp& combine);
  absl::Status FetchWave(int count, bool may_keep);
  void QueueWave(std::span<const RecordId> held, const LayerPlan& plan);
  absl::Status AwaitRoom(int layer);
  void ReleaseOldestWave();

  Device& device_;
  const ExpertLayout& layout_;
  ExpertSlots& slots_;
  HostTier& host_;
  HostWorker& worker_;
  CostModel& host_cost_;
  std::chrono::milliseconds stall_timeout_;
  std::deque<Wave> waves_;

  ExpertsOp op_;
  std::vector<ExpertJob> jobs_;
  std::vector<RecordId> next_wave_;
  std::span<const RecordId> to_fetch_;  // not started yet
  std::span<const RecordId> for_host_;  // likewise
  std::span<const RecordId> on_host_;   // the worker's current task
  CostModel::Amounts host_amounts_ = {};
};

}  // namespace spillway
