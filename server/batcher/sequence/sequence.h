#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/outbox.h"
#include "server/batcher/sequence/adjustment_table.h"
#include "server/batcher/sequence/mask_tracker.h"
#include "server/batcher/sequence/snapshot_plan.h"
#include "server/batcher/token_request.h"

namespace spillway {

inline constexpr int kUnlimitedTokens = std::numeric_limits<int>::max();

// Returns the random number for one output position. It depends on nothing else, so batching
// and preemption cannot change it.
float UniformDraw(uint64_t seed, int output_index);

// One choice of a request: the tokens that the engine has been given, and those it has sampled.
// Any thread may make one; from then on only the scheduler's thread may use it.
class Sequence {
 public:
  // What one step produced.
  struct Update {
    std::optional<OutputToken> token;
    std::optional<Ending> ending;
    bool mask_was_late = false;
  };

  // The request must have passed CheckTokenRequest.
  Sequence(TokenRequest request, std::shared_ptr<Outbox> outbox, const EngineLimits& limits,
           std::shared_ptr<TokenConstraint> constraint = nullptr);

  [[nodiscard]] Outbox& outbox() const { return *outbox_; }
  [[nodiscard]] MaskTracker& masks() { return masks_; }
  [[nodiscard]] int prompt_size() const { return prompt_size_; }
  [[nodiscard]] const ExpectedReuse& reuse() const { return request_.reuse; }
  [[nodiscard]] const std::string& prefix_scope() const { return request_.prefix_scope; }
  [[nodiscard]] Owner owner() const { return request_.owner; }
  [[nodiscard]] TokenCounts* counts() const { return request_.counts.get(); }
  [[nodiscard]] int computed_tokens() const { return computed_; }
  // The computed tokens, and those of an unfinished split step.
  [[nodiscard]] int committed_tokens() const { return in_split_step ? planned_ : computed_; }
  [[nodiscard]] bool in_flight() const { return steps_in_flight_ > 0; }
  // Whether its next mask cannot be computed until a step in flight is collected.
  [[nodiscard]] bool mask_needs_result() const {
    return draws_in_flight_ > 0 && masks_.step_would_wait();
  }
  [[nodiscard]] bool runnable() const { return slot >= 0 && !ended && !stalled_since; }
  [[nodiscard]] bool wants_slot() const { return slot < 0 && !ended && !stalled_since; }
  // Whether there is nothing left to generate or to score.
  [[nodiscard]] bool complete() const { return size() == limit_ && !scoring_; }

  // Counts the tokens that the next step could take: 1 while decoding, and 0 once the last draw is
  // in flight or while the next one waits for its mask.
  [[nodiscard]] int ready_tokens() const;
  // The ready tokens up to the next snapshot.
  [[nodiscard]] int chunk_tokens() const {
    return std::min(ready_tokens(), snapshot_plan.next() - computed_);
  }
  // Counts the cache that it still needs for its known tokens and up to `lookahead` more. A state
  // that it does not hold yet counts too.
  [[nodiscard]] int64_t TokensToReserve(int lookahead) const;

  // The tokens that may come from the prefix cache or go to it. The last is left out, since a draw
  // needs its logits. There are none while prompt scores are pending, which need every token's.
  [[nodiscard]] std::span<const int32_t> cacheable_ids() const {
    return std::span(tokens_).first(scoring_ ? 0 : tokens_.size() - 1);
  }
  // The tokens that the engine has been given, or none if only the device knows the last of them.
  [[nodiscard]] std::span<const int32_t> computed_ids() const {
    return std::span(tokens_).first(computed_ <= size() ? computed_ : 0);
  }
  // Skips the first tokens, which came from the prefix cache.
  void SetComputed(int tokens) { computed_ = tokens; }

  // Describes a step over the next `count` ready tokens. It is valid until the sequence changes.
  SequenceStep PlanStep(int count);
  void MarkSubmitted(const SequenceStep& step);
  // Takes the result of the oldest step in flight. Posts prompt scores once they are whole.
  Update ApplyResult(const SequenceResult& result, BatchClock::time_point now);
  // Call this when the engine has dropped the sequence's cache. No step may be in flight.
  void ResetComputed();

  // The scheduler keeps these.
  int slot = -1;  // negative while it waits
  bool started = false;
  bool ended = false;
  bool in_split_step = false;      // it then keeps its slot even if it ends
  bool needs_whole_steps = false;  // an abandoned split step has cost it its recurrent state
  int times_overtaken = 0;
  bool has_preempted = false;  // others were preempted for it, and may not take that room back
  std::optional<BatchClock::time_point> stalled_since;
  SnapshotPlan snapshot_plan;

 private:
  [[nodiscard]] int size() const { return static_cast<int>(tokens_.size()); }
  [[nodiscard]] OutputToken ToOutput(const SampleResult& result, BatchClock::time_point now) const;
  Update AppendDraw(const SampleResult& result, BatchClock::time_point now);
  void RetractDraw();

  TokenRequest request_;  // its prompt has moved to tokens_
  std::shared_ptr<Outbox> outbox_;
  AdjustmentTable adjustments_;
  MaskTracker masks_;
  std::vector<int32_t> tokens_;  // the prompt, then the output collected so far
  int prompt_size_;
  int limit_;     // of tokens_
  bool scoring_;  // prompt scores are still pending
  std::vector<OutputToken> prompt_scores_;
  int computed_ = 0;  // tokens given to the engine, with those in flight
  int planned_ = 0;   // where the step that was planned last ends
  int64_t state_tokens_;
  int steps_in_flight_ = 0;
  int draws_in_flight_ = 0;
  int discarded_steps_ = 0;  // in flight, but their input is a draw that did not happen
};

using SequenceList = std::span<const std::unique_ptr<Sequence>>;  // oldest first

}  // namespace spillway
