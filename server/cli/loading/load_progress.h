#pragma once

#include <atomic>
#include <chrono>

#include "engine/models/model_spec.h"
#include "server/batcher/ticker.h"

namespace spillway {

// Logs how far a load has come at each interval, so a quick one says nothing.
class LoadProgress {
 public:
  explicit LoadProgress(const ModelSpec& spec,
                        std::chrono::milliseconds interval = std::chrono::seconds(5));

  // Both are safe on any thread.
  void CountLayer() { ++layers_read_; }
  void CountExpert() { ++experts_read_; }

 private:
  void Report() const;

  const int64_t layers_;
  const int64_t experts_;
  const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  std::atomic<int64_t> layers_read_ = 0;
  std::atomic<int64_t> experts_read_ = 0;
  Ticker ticker_;
};

}  // namespace spillway
