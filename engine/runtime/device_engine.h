#pragma once

#include <array>
#include <memory>

#include "engine/experts/expert_store.h"
#include "engine/runtime/engine.h"
#include "engine/runtime/forward_pass.h"
#include "engine/runtime/graph_cache.h"
#include "engine/runtime/load_engine.h"
#include "engine/runtime/scratch_plan.h"
#include "engine/runtime/step_memory.h"

namespace spillway {

// The engine for a model on one device: finds each step's memory, queues it and collects it.
class DeviceEngine final : public Engine {
 public:
  DeviceEngine(Device& device, ModelSpec spec, DeviceWeights weights, size_t budget);
  ~DeviceEngine() override;

  // Loads the experts, if there are any. If the budget leaves no room for a sequence, the error is
  // OutOfRange, and its message is the size that would.
  absl::Status Start(const ModelSource& model, const EngineOptions& options);

  [[nodiscard]] const EngineLimits& limits() const override { return limits_; }
  [[nodiscard]] MemoryUsage memory() const override { return memory_->usage(); }
  [[nodiscard]] ExpertStats expert_stats() const override;
  [[nodiscard]] std::string DescribeExperts() const override { return experts_.description; }
  [[nodiscard]] int64_t spare_tokens() const override;
  bool Submit(const StepPlan& plan) override;
  absl::StatusOr<StepResult> Collect() override;
  [[nodiscard]] std::span<uint32_t> mask(int slot) override;
  void Remember(int slot, std::span<const int32_t> tokens) override;
  [[nodiscard]] int Recall(int slot, std::span<const int32_t> tokens,
                           std::string_view scope) override;
  [[nodiscard]] int SharedTokens(std::span<const int32_t> tokens,
                                 std::string_view scope) const override;
  void KeepState(int slot, std::span<const int32_t> tokens) override;
  void LeaveState(int slot, std::span<const int32_t> tokens) override;
  void RenewState(std::span<const int32_t> tokens, std::string_view scope) override;
  [[nodiscard]] int KnownTokens(std::span<const int32_t> tokens,
                                std::string_view scope) const override;
  void Release(int slot) override;
  void Trim() override;

 private:
  struct Flight {
    Buffer staging;  // the step's inputs, then its results
    size_t staging_bytes = 0;
    Placed<SampleResult> results;
    std::vector<int> result_counts;
    absl::Status queued;
    std::vector<std::unique_ptr<Fence>> milestones;  // of a long step, for the watchdog
    std::unique_ptr<Fence> done;
  };

  // The step that is running in parts, if `slots` is not empty.
  struct PartedStep {
    std::vector<int> slots;
    size_t residual_bytes = 0;
    size_t scratch_bytes = 0;  // what it keeps between its parts
  };

  absl::Status QueueWithMilestones(const ForwardPass& pass, int first_layer, int end_layer,
                                   Flight& flight);
  bool GrowStaging(Flight& flight, size_t bytes);
  void NoteParts(const StepPlan& plan, bool unfinished, size_t residual_bytes,
                 size_t scratch_bytes);
  void MoveStates(const StepPlan& plan, bool finishes);

  Device& device_;
  ModelSpec spec_;
  DeviceWeights weights_;
  Budget budget_;
  ExpertStore experts_;
  std::unique_ptr<ScratchPlanner> planner_;
  std::unique_ptr<StepMemory> memory_;
  EngineLimits limits_;
  size_t most_pages_ = 0;
  DeviceVector<int32_t> slot_tokens_;
  Buffer masks_;  // one for each slot
  GraphCache graphs_;
  std::array<Flight, 2> flights_;
  uint64_t submitted_ = 0;
  uint64_t collected_ = 0;
  PartedStep parted_;
};

}  // namespace spillway
