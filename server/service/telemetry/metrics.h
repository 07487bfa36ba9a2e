#pragma once

#include <memory>
#include <string>

#include "server/batcher/batcher.h"

namespace spillway {

// The series of docs/metrics.md. All exist from the start. Every call is safe on any thread.
class Metrics {
 public:
  // With `by_key`, tokens are counted for each name that CountsOfKey has been asked for.
  explicit Metrics(bool by_key);
  ~Metrics();

  // Until this is called, the model and the device have empty names.
  void DescribeModel(const std::string& name, const std::string& device,
                     const EngineLimits& limits);

  // Counts a request under the outcome that its final status stands for.
  void CountRequest(const absl::Status& end);
  void CountNonFinite();
  void CountRefusedKey();
  // Returns the counters to which the batcher adds this key's tokens, or null without `by_key`.
  std::shared_ptr<TokenCounts> CountsOfKey(const std::string& name);
  void ObserveQueueTime(BatchClock::duration time);
  void ObserveFirstToken(BatchClock::duration time);
  void ObserveTokenGap(BatchClock::duration time);

  std::string Render(bool ready, const BatcherStats& stats, size_t request_bytes);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

// Renders the gauges by which Kubernetes' inference gateway picks a replica, under vLLM's names.
std::string RenderVllmMetrics(const std::string& model_name, const BatcherStats& stats);

}  // namespace spillway
