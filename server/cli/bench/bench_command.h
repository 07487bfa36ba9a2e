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

}  // namespace spillway
