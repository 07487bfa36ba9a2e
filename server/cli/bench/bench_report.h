#pragma once

#include <string>
#include <vector>

namespace spillway {

struct BenchRow {
  std::string
      workload;  // "decode", "prefill", "mixed", or the prefix workload's "cold" or "cached"
  int concurrency = 1;
  int prompt_tokens = 0;
  std::vector<double> rates;            // tokens a second, one for each run
  std::vector<double> largest_gaps_ms;  // the same, in the mixed workload
  std::vector<int> cached_tokens;       // the same, in the prefix workload

  [[nodiscard]] double MedianRate() const;
  // Between one stream's tokens, until the first token of a prompt, or the median largest gap.
  [[nodiscard]] double LatencyMs() const;
};

std::string BenchTableHeader(const std::string& model);
std::string BenchTableRow(const BenchRow& row);
std::string BenchJson(const std::string& model, const std::vector<BenchRow>& rows);

}  // namespace spillway
