#pragma once

#include <array>
#include <memory>
#include <vector>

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

  // Loads the experts, if there are any. Fails with DoesNotFit if the budget leaves no room for a
  // sequence.
  absl::Status Start(const ModelSource& model, const EngineOptions& options);

  [[nodiscard]] const EngineLimits& limits() const override { return limits_; }
  [[nodiscard]] MemoryUsage memory() const override { return memory_->usage(); }
  [[nodiscard]] ExpertStats expert_stats() const override;
  [[nodiscard]] ExpertMap expert_map() const override {
    return MapExperts(experts_, device_.info());
  }
  [[nodiscard]] std::string DescribeExperts() const override { return experts_.description; }
  [[nodiscard]] int64_t spare_tokens() const override;
  bool Submit(const StepPlan& plan) override;
  absl::StatusOr<StepResult> Collect() override;
  [[nodiscard]] std::span<uint32_t> mask(int slot) override;
  [[nodiscard]] PrefixCache* prefix_cache() override;
  void Release(int slot) override;
  void Trim() override;

 private:
  struct StepInFlight {
    Buffer staging;  // the step's inputs, then its results
    size_t staging_bytes = 0;
    Placed<SampleResult> results;
    std::vector<int> result_counts;
    absl::Status queued;
    std::vector<std::unique_ptr<Fence>> milestones;  // in a long step, to show progress
    std::unique_ptr<Fence> done;
  };

  // The step that is split into parts, if `slots` is not empty.
  struct SplitStep {
    std::vector<int> slots;
    size_t residual_bytes = 0;
    size_t scratch_bytes = 0;  // what it keeps between its parts
  };

  absl::Status QueueWithMilestones(const ForwardPass& pass, int first_layer, int end_layer,
                                   StepInFlight& flight);
  bool GrowStaging(StepInFlight& flight, size_t bytes);
  void TrackSplitStep(const StepPlan& plan, bool unfinished, size_t residual_bytes,
                      size_t scratch_bytes);

  Device& device_;
  ModelSpec spec_;
  DeviceWeights weights_;
  Budget budget_;
  ExpertStore experts_;
  std::unique_ptr<ScratchPlanner> planner_;
  std::unique_ptr<StepMemory> memory_;
  EngineLimits limits_;
  size_t max_pages_ = 0;
  DeviceVector<int32_t> slot_tokens_;
  Buffer masks_;  // one for each slot
  GraphCache graphs_;
  std::array<StepInFlight, 2> flights_;
  uint64_t submitted_ = 0;
  uint64_t collected_ = 0;
  SplitStep split_;
};

}  // namespace spillway
