#pragma once

#include <string>
#include <vector>

namespace spillway {

struct BenchRow {
  std::string workload;  // "decode" or "prefill"
  int concurrency = 1;
  int prompt_tokens = 0;
  std::vector<double> rates;  // tokens a second, one for each run

  [[nodiscard]] double MedianRate() const;
  // Between one stream's tokens, or until the first token of a prefill.
  [[nodiscard]] double LatencyMs() const;
};

std::string BenchTableHeader(const std::string& model);
std::string BenchTableRow(const BenchRow& row);
std::string BenchJson(const std::string& model, const std::vector<BenchRow>& rows);

}  // namespace spillway
