#include "server/service/telemetry/vllm_metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

namespace spillway {

std::string RenderVllmMetrics(const std::string& model_name, const BatcherStats& stats) {
  const auto gauge = [&](const char* name, const char* help, double value) {
    prometheus::ClientMetric sample;
    sample.label = {{"model_name", model_name}};
    sample.gauge.value = value;
    return prometheus::MetricFamily{name, help, prometheus::MetricType::Gauge, {sample}};
  };
  return prometheus::TextSerializer().Serialize(
      {gauge("vllm:num_requests_running", "Sequences in the batch.", stats.running),
       gauge("vllm:num_requests_waiting", "Sequences queued, preempted or paused.", stats.waiting),
       gauge("vllm:kv_cache_usage_perc",
             "The share in use of the KV cache that the budget allows, from 0 to 1.",
             stats.cache_usage)});
}

}  // namespace spillway
