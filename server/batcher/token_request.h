#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/fair_share.h"

namespace spillway {

// SampleRow says how these apply, and in what order.
struct SamplingSettings {
  float temperature = 1;  // 0 is greedy
  int top_k = 0;          // 0 is unlimited
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::map<int32_t, float> logit_bias;  // minus infinity bans a token
  // Equal seeds draw equal random numbers, whatever else runs. Callers pick a random default.
  uint64_t seed = 0;
};

// What later prompts are likely to start with. A model with recurrent layers can be resumed only
// where a snapshot was taken, so it has to be told.
struct ExpectedReuse {
  std::vector<int> boundaries;  // lengths of prefixes of the prompt
  bool output = true;           // the whole prompt, and the output after it
};

// Totals over many sequences, which any thread may read.
struct TokenCounts {
  std::atomic<uint64_t> prompt = 0;  // counted once, however often a preemption recomputes them
  std::atomic<uint64_t> cached = 0;  // those of them that came from the prefix cache
  std::atomic<uint64_t> generated = 0;
};

// One sequence to continue or to score.
struct TokenRequest {
  std::vector<int32_t> prompt;
  SamplingSettings sampling;
  // 0 only scores. Output also ends where prompt and output together reach the engine's context.
  int max_tokens = std::numeric_limits<int>::max();
  int min_tokens = 0;                // stop tokens are banned until this many are generated
  std::vector<int32_t> stop_tokens;  // end-of-sequence tokens too; unknown ids are ignored
  // How many alternatives to report with each token, kMaxTopLogprobs at most. A negative number
  // skips all log-probabilities, which is faster.
  int top_logprobs = -1;
  bool score_prompt = false;  // implies a top_logprobs of at least 0
  ExpectedReuse reuse;
  std::string prefix_scope;  // it shares cached prefixes only with sequences of the same one
  Owner owner;               // whose share of the slots and the queue it takes
  std::shared_ptr<TokenCounts> counts;  // if set, its tokens are also counted there
};

// Rejects what the engine could not run: an empty prompt, one that leaves no room for the output's
// first token, a token outside the vocabulary, a setting out of range.
absl::Status CheckTokenRequest(const TokenRequest& request, const EngineLimits& limits);

// Estimates the host memory that the batcher needs for the request, with a full outbox.
size_t HostBytesOf(const TokenRequest& request, const EngineLimits& limits);

}  // namespace spillway
