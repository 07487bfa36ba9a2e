#pragma once

#include <string>
#include <vector>

#include "server/cli/bench/random/random_model.h"

namespace spillway {

struct BenchFlags {
  std::string url = "http://127.0.0.1:8000";
  std::string api_key;
  std::string tls_ca_file;
  std::string only;  // "decode", "prefill", "mixed", "prefix", or empty for the first two
  std::vector<int> concurrency = {1, 16, 64};
  int prompt_tokens = 512;
  int decode_tokens = 128;
  int prefill_tokens = 4096;
  int runs = 3;
  std::string warm_up = "full";  // or "short", or "none"
  bool json = false;
};

// Measures a running server, and prints the results.
absl::Status RunBench(const BenchFlags& flags);

absl::Status RunWriteModel(const std::string& folder, RandomModelOptions options);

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
