#pragma once

#include "engine/experts/cache/expert_cache.h"
#include "tests/unit/engine/experts/watched_host.h"

namespace spillway {

// An ExpertCache on fake devices, driven as the forward pass drives it, beside a pool for KV.
class CacheRig {
 public:
  static constexpr int kTopK = 2;
  static constexpr size_t kExtent = 2 * LateDevice::kGranule;

  struct Settings {
    // These two count slots of the largest size.
    int slots = 0;
    int host_slots = 1000;
    ExpertOptions options;
    uint64_t seed = 0;
  };

  CacheRig(const ToyExperts& model, const Settings& settings);

  // Fails the test unless each needed record is computed once for each row, and summed correctly.
  absl::Status Step(ToyRouter& router, int rows);
  // The expert cache shrinks as far as is needed, and refills what is spare. False if KV cannot
  // grow.
  bool ResizeKv(size_t bytes);

  [[nodiscard]] ExpertCache& cache() { return *cache_; }
  [[nodiscard]] LateDevice& device() { return device_; }
  [[nodiscard]] SlowHostDevice& host_device() { return *host_device_; }
  [[nodiscard]] const Budget& budget() const { return budget_; }
  // In all steps, each record counted once a step.
  [[nodiscard]] uint64_t needs() const { return needs_; }

 private:
  // What a layer's ops read and write on the device.
  struct Layer {
    std::vector<Choice> choices;
    std::vector<int32_t> places;
    std::vector<int32_t> place_rows;
    std::vector<float> outputs;
  };

  [[nodiscard]] Layer Route(ToyRouter& router, int layer, int rows) const;
  std::unique_ptr<Fence> QueuePrediction(const Layer& next);
  absl::Status RunLayer(int index, int rows);
  void CheckStep(int rows);

  const ExpertLayout& layout_;
  const int hidden_size_;
  Random random_;
  std::vector<Layer> layers_;
  std::vector<uint16_t> input_;
  std::vector<float> residual_;
  uint64_t needs_ = 0;
  ExpertTally tally_;
  LateDevice device_;
  Budget budget_;
  Region kv_;
  SlowHostDevice* host_device_ = nullptr;
  std::unique_ptr<ExpertCache> cache_;
};

}  // namespace spillway
