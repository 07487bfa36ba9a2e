#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "base/status.h"
#include "kernels/api/sample_op.h"

namespace spillway {

using BatchClock = std::chrono::steady_clock;

struct OutputToken {
  int32_t token = 0;
  float logprob = 0;              // only if the request asked for log-probabilities
  std::vector<TokenLogprob> top;  // likeliest first
  BatchClock::time_point time;    // when its step was collected
};

enum class EndReason : uint8_t {
  kStopToken,  // which is the last token delivered
  kLength,     // max_tokens, or the context is full
  // The other reasons come with an error, whose code is given here.
  kCancelled,    // Cancelled
  kStalled,      // DeadlineExceeded: the outbox stayed full for too long
  kNonFinite,    // Internal: the logits held a NaN or an infinity
  kOutOfMemory,  // ResourceExhausted: it could not advance, even alone
  kUnavailable,  // Unavailable: the batcher stopped, or the engine failed
};

struct Ending {
  EndReason reason = EndReason::kLength;
  absl::Status status;
};

// What has happened to a request since its reader last looked, in the order of the fields.
struct Delivery {
  std::optional<BatchClock::time_point> started;  // when it left the queue; given once
  int cached_tokens = 0;  // of the prompt, from the prefix cache; given with `started`
  // The scores of prompt tokens 1 and up come once and whole, no later than the first token.
  std::vector<OutputToken> prompt_scores;
  std::vector<OutputToken> tokens;
  std::optional<Ending> ending;  // given once to every accepted request; nothing follows it
};

// Carries one request's results from the engine thread to its reader. A reader that cannot pass
// results on should stop taking them: once the outbox is full, the request stops running.
// All calls are safe on any thread.
class Outbox {
 public:
  static constexpr int kDefaultCapacity = 256;

  // `wake` says that there is something to take. It is not called again until after a Take, and
  // is destroyed once the ending has been posted, so it may own the reader. It runs on the engine
  // thread, with no lock held, perhaps before Batcher::Submit returns: it must only schedule the
  // reader. Steps already in flight may add two tokens beyond `capacity`.
  explicit Outbox(std::function<void()> wake, int capacity = kDefaultCapacity);

  // The reader calls these two. Take never waits, and may find nothing.
  Delivery Take();
  // Work stops by the next step. The ending still arrives.
  void Cancel() { cancelled_.store(true, std::memory_order_relaxed); }

  // The batcher calls the rest.
  [[nodiscard]] bool cancelled() const { return cancelled_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool full() const { return unread_.load(std::memory_order_relaxed) >= capacity_; }
  // These two do not wake the reader; the next Post does.
  void PostStart(BatchClock::time_point time, int cached_tokens);
  void PostPromptScores(std::vector<OutputToken> scores);
  // With the last token, pass its ending too, so that the reader gets both at once.
  void Post(std::optional<OutputToken> token, std::optional<Ending> ending);

 private:
  std::function<void()> wake_;  // only the posting thread touches it
  const int capacity_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<int> unread_ = 0;

  std::mutex mutex_;
  Delivery pending_;
  bool woken_ = false;
};

}  // namespace spillway
