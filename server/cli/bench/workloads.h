#pragma once

#include <random>
#include <string>
#include <vector>

#include "server/cli/bench/bench_client.h"

namespace spillway {

struct MixedResult {
  double prefill_rate = 0;  // tokens a second
  double largest_gap = 0;   // seconds
};

struct FirstToken {
  double seconds = 0;
  int cached_tokens = 0;
};

struct PrefixResult {
  FirstToken cold;
  FirstToken cached;
};

// Measures a running server. Except in Prefix, every prompt is new and random from its first token,
// so no cache of prefixes can help.
class Workloads {
 public:
  // Asks the server which model it has.
  static absl::StatusOr<Workloads> Connect(BenchClient client);

  [[nodiscard]] const std::string& model() const { return model_; }
  [[nodiscard]] int context() const { return context_; }

  // Both return tokens a second. The prompt and `tokens` + 1 more must fit the context.
  absl::StatusOr<double> Decode(int streams, int prompt_tokens, int tokens);
  absl::StatusOr<double> Prefill(int prompt_tokens);
  // A long prompt arrives while the streams decode.
  absl::StatusOr<MixedResult> Mixed(int streams, int prompt_tokens, int long_prompt_tokens);
  // Two prompts in turn, which share a new prefix and differ after it.
  absl::StatusOr<PrefixResult> Prefix(int prefix_tokens, int suffix_tokens);

 private:
  explicit Workloads(BenchClient client) : client_(std::move(client)) {}

  absl::StatusOr<FirstToken> TimeFirstToken(const std::vector<int>& prompt);
  std::vector<int> RandomTokens(int count, std::vector<int> after = {});
  [[nodiscard]] std::string Request(const std::vector<int>& prompt, int max_tokens) const;
  std::vector<std::string> RandomRequests(int count, int prompt_tokens, int max_tokens);

  BenchClient client_;
  std::string model_;
  int context_ = 0;
  int vocab_size_ = 0;
  std::mt19937 random_{std::random_device()()};
};

}  // namespace spillway
