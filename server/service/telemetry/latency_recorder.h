#pragma once

#include <optional>

#include "server/batcher/outbox.h"
#include "server/service/reply/reply.h"
#include "server/service/telemetry/metrics.h"

namespace spillway {

// Records one request's queue time and token latencies. Create it when the request arrives. After
// that, only the worker thread that is preparing or running the request uses it.
class LatencyRecorder {
 public:
  explicit LatencyRecorder(Metrics& metrics) : metrics_(metrics) {}

  void MarkQueued() { queued_ = BatchClock::now(); }

  // `last_token` is the time of the previous token of the delivery's choice, and is updated.
  void Record(const Delivery& delivery, std::optional<BatchClock::time_point>& last_token,
              Usage& usage) {
    if (delivery.started) metrics_.ObserveQueueTime(*delivery.started - queued_);
    for (const OutputToken& token : delivery.tokens) {
      if (last_token) {
        metrics_.ObserveTokenGap(token.time - *last_token);
      } else {
        metrics_.ObserveFirstToken(token.time - arrived_);
      }
      if (!usage.time_to_first_token) usage.time_to_first_token = token.time - arrived_;
      last_token = token.time;
    }
  }

 private:
  Metrics& metrics_;
  const BatchClock::time_point arrived_ = BatchClock::now();
  BatchClock::time_point queued_;
};

}  // namespace spillway
