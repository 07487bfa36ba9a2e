#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/cli/bench/bench_command.h"

namespace spillway {
namespace {

double MedianOf(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

double BenchRow::MedianRate() const { return MedianOf(rates); }

double BenchRow::LatencyMs() const {
  if (workload == "mixed") return MedianOf(largest_gaps_ms);
  return 1000.0 * (workload == "decode" ? concurrency : prompt_tokens) / MedianRate();
}

std::string BenchTableHeader(const std::string& model) {
  return fmt::format("{}\n{:<8} {:>7} {:>7} {:>10} {:>10} {:>10} {:>11}\n", model, "workload",
                     "streams", "prompt", "tokens/s", "slowest", "fastest", "latency ms");
}

std::string BenchTableRow(const BenchRow& row) {
  const auto [slowest, fastest] = std::minmax_element(row.rates.begin(), row.rates.end());
  return fmt::format("{:<8} {:>7} {:>7} {:>10.1f} {:>10.1f} {:>10.1f} {:>11.2f}\n", row.workload,
                     row.concurrency, row.prompt_tokens, row.MedianRate(), *slowest, *fastest,
                     row.LatencyMs());
}

std::string BenchJson(const std::string& model, const std::vector<BenchRow>& rows) {
  nlohmann::json report;
  report["model"] = model;
  for (const BenchRow& row : rows) {
    nlohmann::json& result = report["results"].emplace_back();
    result["workload"] = row.workload;
    result["concurrency"] = row.concurrency;
    result["prompt_tokens"] = row.prompt_tokens;
    result["tokens_per_second"] = row.MedianRate();
    result["latency_ms"] = row.LatencyMs();
    result["runs"] = row.rates;
    if (row.workload == "mixed") result["largest_gaps_ms"] = row.largest_gaps_ms;
    if (!row.cached_tokens.empty()) result["cached_tokens"] = row.cached_tokens;
  }
  return report.dump(2) + "\n";
}

}  // namespace spillway
