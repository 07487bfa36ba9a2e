#pragma once

#include <array>
#include <memory>

#include "engine/runtime/engine.h"
#include "engine/runtime/graph_cache.h"
#include "engine/runtime/load_engine.h"
#include "engine/runtime/scratch_plan.h"

namespace spillway {

// The engine for a model on one device: finds each step's memory, queues it and collects it.
class DeviceEngine final : public Engine {
 public:
  // `options.memory_budget` must be set. If it leaves no room for a sequence, the error is
  // OutOfRange, and its message is the size that would.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(Device& device, const ModelSpec& spec,
                                                        DeviceWeights weights,
                                                        const EngineOptions& options);
  DeviceEngine(Device& device, ModelSpec spec, DeviceWeights weights, size_t budget);
  ~DeviceEngine() override;

  [[nodiscard]] const EngineLimits& limits() const override { return limits_; }
  [[nodiscard]] MemoryUsage memory() const override;
  [[nodiscard]] int64_t spare_tokens() const override;
  bool Submit(const StepPlan& plan) override;
  absl::StatusOr<StepResult> Collect() override;
  void Release(int slot) override { cache_->Release(slot); }
  void Trim() override;

 private:
  struct Flight {
    Buffer staging;  // the step's inputs, then its results
    size_t staging_bytes = 0;
    Placed<SampleResult> results;
    std::vector<int> result_counts;
    std::unique_ptr<Fence> done;
  };

  absl::Status Start(const EngineOptions& options);
  absl::Status SetLimits(const EngineOptions& options, size_t extent);
  bool FindMemory(size_t missing_pages, size_t scratch_bytes);
  bool GrowStaging(Flight& flight, size_t bytes);

  Device& device_;
  ModelSpec spec_;
  DeviceWeights weights_;
  Budget budget_;
  ScratchPlanner planner_;
  EngineLimits limits_;
  size_t most_pages_ = 0;
  DeviceVector<int32_t> slot_tokens_;
  std::unique_ptr<Region> kv_region_;
  std::unique_ptr<Region> scratch_;
  std::unique_ptr<KvCache> cache_;
  GraphCache graphs_;
  std::array<Flight, 2> flights_;
  uint64_t submitted_ = 0;
  uint64_t collected_ = 0;
};

}  // namespace spillway
