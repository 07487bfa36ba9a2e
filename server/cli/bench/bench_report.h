#pragma once

#include <string>
#include <vector>

namespace spillway {

struct BenchRow {
  std::string workload;  // "decode", "prefill", "mixed", or "cold" or "cached" for a prefix
  int concurrency = 1;
  int prompt_tokens = 0;
  std::vector<double> rates;            // tokens a second, one for each run
  std::vector<double> largest_gaps_ms;  // one for each run of the mixed workload
  std::vector<int> cached_tokens;       // one for each run of the prefix workload

  [[nodiscard]] double MedianRate() const;
  // For decode, the time between one stream's tokens. For mixed, the median of the largest gaps.
  // Otherwise, the time to the first token.
  [[nodiscard]] double LatencyMs() const;
};

std::string BenchTableHeader(const std::string& model);
std::string BenchTableRow(const BenchRow& row);
std::string BenchJson(const std::string& model, const std::vector<BenchRow>& rows);

}  // namespace spillway
