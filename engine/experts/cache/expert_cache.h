#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "engine/experts/cache/expert_slots.h"
#include "engine/experts/cache/routing_trace.h"
#include "engine/experts/expert_stats.h"
#include "engine/experts/host/host_worker.h"

namespace spillway {

// Computes offloaded experts, a layer at a time: hits from their slots, and misses both over the
// link and on the CPU. The engine's thread makes all calls but stats() and slot_bytes().
// After an error it is of no more use.
class ExpertCache {
 public:
  struct Parts {
    Device& device;
    ExpertLayout layout;
    int top_k = 0;
    ExpertOptions options;
    int most_slots = 0;
    std::unique_ptr<Region> region;
    std::unique_ptr<ExpertPolicy> policy;
    std::unique_ptr<HostTier> host;
    std::unique_ptr<Device> host_device;  // computes the misses that are not fetched
  };

  // Starts with no slots; see Refill.
  explicit ExpertCache(Parts parts);
  ~ExpertCache();

  // Fewer than this many slots are never asked to give way.
  static constexpr int kFloorSlots = 2;

  [[nodiscard]] ExpertStats stats() const;
  [[nodiscard]] size_t slot_bytes() const { return held_slot_bytes_; }
  [[nodiscard]] const HostTier& host() const { return *parts_.host; }

  // Between steps. The coldest experts give up about `bytes`; false if they are at the floor.
  [[nodiscard]] bool GiveWay(size_t bytes);
  // Between steps. Takes up to `spare_bytes` more for slots, and fills them. Only the first
  // call reads from the disk for that.
  void Refill(size_t spare_bytes);
  // Before each step. False if there is no host memory for it.
  [[nodiscard]] bool Prepare(int rows);

  // For each layer: run its RouteOp, with what this adds and a fence for it; optionally do the same
  // for the next layer's router, with what AddPrediction adds; call Compute.
  void AddHostCopies(RouteOp& route) const;
  [[nodiscard]] bool WantsPrediction(int layer) const;
  void AddPrediction(RouteOp& route) const { route.host_choices = predicted_; }

  // Queues `op` for the records that the device computes, and completes `combine`, which the
  // caller then runs. `predicted` may be null.
  absl::Status Compute(int layer, const ExpertsOp& op, Fence& routed, Fence* predicted,
                       CombineOp& combine);

 private:
  // Slots that queued ops read. Without a fence, the next layer's routing shows that they are done.
  struct Wave {
    std::vector<int> slots;
    std::unique_ptr<Fence> done;
  };

  [[nodiscard]] int ExpertOf(RecordId record) const;
  [[nodiscard]] int RowsOf(RecordId record) const { return counts_[ExpertOf(record)]; }
  [[nodiscard]] size_t record_bytes() const { return op_.format.record_bytes(); }
  [[nodiscard]] bool decoding() const;

  void CountChoices();
  void SortNeeds();
  void SplitMisses();
  absl::Status Dispatch(CombineOp& combine);
  absl::Status StartOnHost(int count, CombineOp& combine);
  absl::Status FinishOnHost();
  absl::Status FetchWave(int count);
  void QueueWave(std::span<const RecordId> held);
  absl::Status AwaitRoom();
  void ReleaseOldestWave();
  absl::Status UseIdleLink(Fence* predicted);
  void AddPredictedMisses(std::vector<RecordId>& wanted);
  void Settle();
  void Resize(int slots);
  void FillEmptySlots(int count, bool from_disk);

  Parts parts_;
  MissCosts costs_;
  ExpertSlots slots_;
  RoutingTrace trace_;
  std::deque<Wave> waves_;

  // The step in progress.
  int rows_ = 0;
  Buffer staging_;
  size_t staging_bytes_ = 0;
  Choice* choices_ = nullptr;
  Choice* predicted_ = nullptr;
  std::byte* host_input_ = nullptr;  // null if the CPU takes no part in the step
  float* host_sums_ = nullptr;
  int predicted_layer_ = -1;
  std::vector<Choice> prediction_;

  // The layer in progress.
  int layer_ = 0;
  ExpertsOp op_;
  std::vector<int> counts_;
  std::vector<int> first_places_;
  std::vector<RecordId> hits_;
  std::vector<RecordId> arriving_;
  std::vector<RecordId> misses_;
  std::span<const RecordId> to_fetch_;
  std::span<const RecordId> for_host_;
  std::span<const RecordId> on_host_;
  CostModel::Amounts host_amounts_ = {};
  std::vector<ExpertJob> jobs_;

  ExpertStats totals_;
  mutable std::mutex published_mutex_;
  ExpertStats published_;
  std::atomic<size_t> held_slot_bytes_ = 0;
  std::unique_ptr<HostWorker> worker_;  // last, so that it stops before what it reads is freed
};

}  // namespace spillway
