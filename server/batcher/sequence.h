#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/adjustment_table.h"
#include "server/batcher/guidance.h"
#include "server/batcher/outbox.h"
#include "server/batcher/scheduling/snapshot_marks.h"
#include "server/batcher/token_request.h"

namespace spillway {

// The random number for one output position. It depends on nothing else, so batching and
// preemption cannot change it.
float UniformDraw(uint64_t seed, int output_index);

// One request's progress: what the engine has been given, and what has come back.
// Any thread may make one; from then on only the scheduler's touches it.
class Sequence {
 public:
  // What one step brought.
  struct Progress {
    std::optional<OutputToken> token;
    std::optional<Ending> ending;
    bool mask_was_late = false;
  };

  // The request must have passed CheckTokenRequest.
  Sequence(TokenRequest request, std::shared_ptr<Outbox> outbox, const EngineLimits& limits,
           std::shared_ptr<TokenConstraint> constraint = nullptr);

  [[nodiscard]] Outbox& outbox() const { return *outbox_; }
  [[nodiscard]] Guidance& guidance() { return guidance_; }
  [[nodiscard]] int prompt_size() const { return prompt_size_; }
  [[nodiscard]] const ExpectedReuse& reuse() const { return request_.reuse; }
  [[nodiscard]] const std::string& prefix_scope() const { return request_.prefix_scope; }
  [[nodiscard]] Owner owner() const { return request_.owner; }
  [[nodiscard]] TokenCounts* counts() const { return request_.counts.get(); }
  [[nodiscard]] int cached_tokens() const { return fed_; }
  // With those of a parted step that is under way.
  [[nodiscard]] int committed_tokens() const { return in_parts ? planned_ : fed_; }
  [[nodiscard]] bool in_flight() const { return steps_in_flight_ > 0; }
  // Its next mask cannot be begun until a step in flight is collected.
  [[nodiscard]] bool mask_needs_result() const {
    return draws_in_flight_ > 0 && guidance_.worth_awaiting();
  }
  [[nodiscard]] bool runnable() const { return slot >= 0 && !ended && !stalled_since; }
  [[nodiscard]] bool wants_slot() const { return slot < 0 && !ended && !stalled_since; }
  // Nothing to generate and nothing to score.
  [[nodiscard]] bool complete() const { return size() == limit_ && !scoring_; }

  // Tokens that the next step could take: 1 while decoding, 0 once the last draw is in flight
  // or while the next one waits for its mask.
  [[nodiscard]] int ready_tokens() const;
  // Those of them up to the next snapshot.
  [[nodiscard]] int chunk_tokens() const { return std::min(ready_tokens(), marks.next() - fed_); }
  // Cache to take in what is known so far and then generate up to `lookahead` more. A state that it
  // does not hold yet counts too.
  [[nodiscard]] int64_t TokensToCome(int lookahead) const;

  // The tokens that may come from the prefix cache or go to it. The last is left out, since a draw
  // needs its logits. There are none while prompt scores are owed, which need every token's.
  [[nodiscard]] std::span<const int32_t> shareable_tokens() const {
    return std::span(tokens_).first(scoring_ ? 0 : tokens_.size() - 1);
  }
  // All that the engine has been given. Empty if only the device knows the last of them.
  [[nodiscard]] std::span<const int32_t> fed_tokens() const {
    return std::span(tokens_).first(fed_ <= size() ? fed_ : 0);
  }
  // The engine has these first tokens already.
  void Skip(int tokens) { fed_ = tokens; }

  // Describes a step over the next `count` ready tokens; valid until the sequence next changes.
  SequenceStep PlanStep(int count);
  void MarkSubmitted(const SequenceStep& step);
  // Takes the result of the oldest step in flight. Posts prompt scores once they are whole.
  Progress Absorb(const SequenceResult& result, BatchClock::time_point now);
  // The engine has dropped the cache. No step may be in flight.
  void Rewind();

  // The scheduler's notes.
  int slot = -1;  // negative while it waits
  bool started = false;
  bool ended = false;
  bool in_parts = false;     // a member of the parted step; it keeps its slot even if it ends
  bool shuns_parts = false;  // an abandoned step in parts has cost it its recurrent state
  int times_overtaken = 0;
  bool owed_room = false;  // others gave way for it, and may not take that room back
  std::optional<BatchClock::time_point> stalled_since;
  SnapshotMarks marks;

 private:
  [[nodiscard]] int size() const { return static_cast<int>(tokens_.size()); }
  [[nodiscard]] OutputToken ToOutput(const SampleResult& result, BatchClock::time_point now) const;
  Progress AppendDraw(const SampleResult& result, BatchClock::time_point now);
  void RetractDraw();

  TokenRequest request_;  // its prompt has moved to tokens_
  std::shared_ptr<Outbox> outbox_;
  AdjustmentTable adjustments_;
  Guidance guidance_;
  std::vector<int32_t> tokens_;  // the prompt, then the output collected so far
  int prompt_size_;
  int limit_;     // of tokens_
  bool scoring_;  // prompt scores are still owed
  std::vector<OutputToken> prompt_scores_;
  int fed_ = 0;      // tokens given to the engine, with those in flight
  int planned_ = 0;  // where the step that was planned last ends
  int64_t state_tokens_;
  int steps_in_flight_ = 0;
  int draws_in_flight_ = 0;
  int void_steps_ = 0;  // in flight, but fed with a draw that did not happen
};

}  // namespace spillway
