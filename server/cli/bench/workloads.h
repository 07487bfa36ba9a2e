#pragma once

#include <random>
#include <string>

#include "server/cli/bench/bench_client.h"

namespace spillway {

struct MixedResult {
  double prefill_rate = 0;  // tokens a second
  double largest_gap = 0;   // seconds
};

// Measures a running server. Every prompt is new and random, so no cache of prefixes can help.
class Workloads {
 public:
  // Asks the server which model it has.
  static absl::StatusOr<Workloads> Connect(BenchClient client);

  [[nodiscard]] const std::string& model() const { return model_; }
  [[nodiscard]] int context() const { return context_; }

  // Both are in tokens a second. The prompt and tokens + 1 must fit the context.
  absl::StatusOr<double> Decode(int streams, int prompt_tokens, int tokens);
  absl::StatusOr<double> Prefill(int prompt_tokens);
  // A long prompt arrives while the streams decode.
  absl::StatusOr<MixedResult> Mixed(int streams, int prompt_tokens, int long_prompt_tokens);

 private:
  explicit Workloads(BenchClient client) : client_(std::move(client)) {}

  std::string RandomRequest(int prompt_tokens, int max_tokens);

  BenchClient client_;
  std::string model_;
  int context_ = 0;
  int vocab_size_ = 0;
  std::mt19937 random_{std::random_device()()};
};

}  // namespace spillway
