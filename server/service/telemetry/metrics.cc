#include "server/service/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <utility>

namespace spillway {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;

const char* OutcomeOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kOk:
      return "completed";
    case absl::StatusCode::kCancelled:
      return "cancelled";
    case absl::StatusCode::kDeadlineExceeded:
      return "stalled";
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
      return "invalid";
    case absl::StatusCode::kResourceExhausted:
      return "overloaded";
    case absl::StatusCode::kUnavailable:
      return "unavailable";
    default:
      return "failed";
  }
}

double InSeconds(BatchClock::duration time) { return std::chrono::duration<double>(time).count(); }

// A folder's name may be any bytes, but Prometheus drops a scrape that is not UTF-8.
std::string LabelText(const std::string& bytes) {
  using Json = nlohmann::json;
  return Json::parse(Json(bytes).dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

struct Metrics::Series {
  // Registering a name again returns the family that already has it.
  Family<Counter>& Counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  Family<Gauge>& Gauges(const char* name, const char* help) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  }
  Histogram& Durations(const char* name, const char* help) {
    // A percentile is only known to its bucket, so none is more than 1.7 times the one before.
    const Histogram::BucketBoundaries seconds = {
        0.001, 0.0015, 0.0025, 0.0035, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.035, 0.05, 0.075,
        0.1,   0.15,   0.25,   0.35,   0.5,   0.75,   1,    1.5,   2.5,   3.5,   5,    7.5,
        10,    15,     25,     40,     60,    100,    150,  250,   400,   600};
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add({}, seconds);
  }

  // Raises a counter to a total that the batcher keeps. A counter ignores a negative increment.
  void SetTotal(const char* name, const char* help, auto total, const Labels& labels = {}) {
    Counter& counter = Counters(name, help).Add(labels);
    counter.Increment(static_cast<double>(total) - counter.Value());
  }
  void SetGauge(const char* name, const char* help, auto value, const Labels& labels = {}) {
    Gauges(name, help).Add(labels).Set(static_cast<double>(value));
  }

  void SetTokens(const Labels& labels, uint64_t prompt, uint64_t cached, uint64_t generated) {
    SetTotal("spillway_prompt_tokens_total", "Prompt tokens processed.", prompt, labels);
    SetTotal("spillway_cached_prompt_tokens_total", "Prompt tokens found in the prefix cache.",
             cached, labels);
    SetTotal("spillway_generated_tokens_total", "Tokens generated.", generated, labels);
  }

  void SetBatcher(const BatcherStats& stats) {
    SetGauge("spillway_requests_running", "Sequences in the batch.", stats.running);
    SetGauge("spillway_requests_waiting", "Sequences queued, preempted or paused.", stats.waiting);
    SetTotal("spillway_late_masks_total", "Draws repeated because a grammar's mask came late.",
             stats.late_masks);
    SetTotal("spillway_steps_total", "Engine steps run.", stats.steps);
    SetTotal("spillway_preemptions_total", "Sequences that gave up their cache.",
             stats.preemptions);
    SetGauge("spillway_kv_usage_ratio", "Share in use of the cache that the budget allows.",
             stats.cache_usage);
  }

  void SetMemory(const MemoryUsage& memory) {
    SetGauge("spillway_memory_budget_bytes", "The budget on the compute device.", memory.budget);
    for (const auto& [pool, bytes] : {std::pair("weights", memory.weights),
                                      {"kv", memory.kv},
                                      {"prefix", memory.prefix},
                                      {"scratch", memory.scratch},
                                      {"experts", memory.experts}}) {
      SetGauge("spillway_memory_bytes", "Bytes held on the compute device, by pool.", bytes,
               {{"pool", pool}});
    }
    for (const auto& [pool, count] :
         {std::pair("kv", memory.kv_growths), {"scratch", memory.scratch_growths}}) {
      SetTotal("spillway_buffer_growths_total", "Times that a pool took more memory.", count,
               {{"pool", pool}});
    }
  }

  void SetExperts(const ExpertStats& stats) {
    SetTotal("spillway_expert_cache_hits_total", "Experts found in the cache.", stats.hits);
    SetTotal("spillway_expert_cache_misses_total", "Experts not found in the cache.",
             stats.fetched_misses + stats.host_misses);
    for (const auto& [path, misses] :
         {std::pair("gpu", stats.fetched_misses), {"cpu", stats.host_misses}}) {
      SetTotal("spillway_expert_misses_served_total", "Misses, by the path that served them.",
               misses, {{"path", path}});
    }
    SetTotal("spillway_expert_cache_evictions_total", "Experts that lost their slot.",
             stats.evictions);
    for (const auto& [over, bytes] :
         {std::pair("link", stats.fetched_bytes), {"disk", stats.disk_bytes}}) {
      SetTotal("spillway_expert_moved_bytes_total", "Bytes copied to slots, or read from disk.",
               bytes, {{"over", over}});
    }
    SetTotal("spillway_expert_stalled_seconds_total", "Time spent serving misses.",
             stats.stalled_seconds);
    SetTotal("spillway_expert_predictions_total", "Choices made by an early router.",
             stats.predictions);
    SetTotal("spillway_expert_correct_predictions_total", "Predictions that came true.",
             stats.correct_predictions);
    SetTotal("spillway_expert_prefetches_total", "Experts fetched on a prediction.",
             stats.prefetches);
    SetGauge("spillway_expert_host_bytes", "Bytes of experts in host memory.", stats.host_bytes);
    SetGauge("spillway_expert_pinned_bytes", "Those of them that are pinned.", stats.pinned_bytes);
  }

  prometheus::Registry registry;
  std::mutex render_mutex;  // SetTotal reads and then adds
  bool by_key = false;
  std::map<std::string, std::shared_ptr<TokenCounts>> key_counts;  // guarded by render_mutex

  // These are updated as events happen. All other series are set at each scrape.
  Family<Gauge>& models = Gauges("spillway_model_info", "The model and its device, as labels.");
  Gauge* model = &models.Add({{"model", ""}, {"device", ""}}, 1.0);
  Gauge& running_limit =
      Gauges("spillway_requests_running_limit", "The most sequences in a batch.").Add({});
  Family<Counter>& requests =
      Counters("spillway_requests_total", "Generation requests that have ended, by outcome.");
  Counter& refused_keys =
      Counters("spillway_refused_keys_total", "Requests with a missing or wrong API key.").Add({});
  Counter& non_finite =
      Counters("spillway_non_finite_failures_total", "Requests failed by NaN or infinite logits.")
          .Add({});
  Histogram& queue_time =
      Durations("spillway_queue_time_seconds", "From entering the queue to first running.");
  Histogram& first_token =
      Durations("spillway_time_to_first_token_seconds", "From arrival to the first token.");
  Histogram& token_gap =
      Durations("spillway_time_between_tokens_seconds", "From one token to the next.");
};

Metrics::Metrics(bool by_key) : series_(std::make_unique<Series>()) {
  series_->by_key = by_key;
  series_->Gauges("spillway_start_time_seconds", "When the server started, in Unix time.")
      .Add({})
      .SetToCurrentTime();
  for (const char* outcome :
       {"completed", "cancelled", "stalled", "invalid", "overloaded", "unavailable", "failed"}) {
    series_->requests.Add({{"outcome", outcome}});
  }
}

Metrics::~Metrics() = default;

void Metrics::DescribeModel(const std::string& name, const std::string& device,
                            const EngineLimits& limits) {
  Series& series = *series_;
  const std::scoped_lock lock(series.render_mutex);
  series.models.Remove(series.model);
  series.model =
      &series.models.Add({{"model", LabelText(name)}, {"device", LabelText(device)}}, 1.0);
  series.running_limit.Set(limits.max_sequences);
}

void Metrics::CountRequest(const absl::Status& end) {
  series_->requests.Add({{"outcome", OutcomeOf(end.code())}}).Increment();
}

void Metrics::CountNonFinite() { series_->non_finite.Increment(); }

void Metrics::CountRefusedKey() { series_->refused_keys.Increment(); }

std::shared_ptr<TokenCounts> Metrics::CountsOfKey(const std::string& name) {
  if (!series_->by_key) return nullptr;
  const std::scoped_lock lock(series_->render_mutex);
  return series_->key_counts.try_emplace(name, std::make_shared<TokenCounts>()).first->second;
}

void Metrics::ObserveQueueTime(BatchClock::duration time) {
  series_->queue_time.Observe(InSeconds(time));
}

void Metrics::ObserveFirstToken(BatchClock::duration time) {
  series_->first_token.Observe(InSeconds(time));
}

void Metrics::ObserveTokenGap(BatchClock::duration time) {
  series_->token_gap.Observe(InSeconds(time));
}

std::string Metrics::Render(bool ready, const BatcherStats& stats, size_t request_bytes) {
  Series& series = *series_;
  const std::scoped_lock lock(series.render_mutex);
  series.SetGauge("spillway_ready", "1 while requests are being served.", ready);
  series.SetGauge("spillway_queue_bytes", "Host memory that open requests hold.", request_bytes);
  if (!series.by_key) {
    series.SetTokens({}, stats.prompt_tokens, stats.cached_tokens, stats.generated_tokens);
  }
  for (const auto& [name, counts] : series.key_counts) {
    series.SetTokens({{"key", name}}, counts->prompt, counts->cached, counts->generated);
  }
  series.SetBatcher(stats);
  series.SetMemory(stats.memory);
  series.SetExperts(stats.experts);
  return prometheus::TextSerializer().Serialize(series.registry.Collect());
}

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
