#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/batcher_options.h"
#include "server/batcher/outbox.h"
#include "server/batcher/token_constraint.h"
#include "server/batcher/token_request.h"

namespace spillway {

struct Submission {
  TokenRequest request;
  std::shared_ptr<Outbox> outbox;               // one for each request
  std::shared_ptr<TokenConstraint> constraint;  // may be null
};

struct BatcherStats {
  int running = 0;
  int waiting = 0;  // queued, preempted, or paused by a full outbox
  uint64_t preemptions = 0;
  uint64_t prompt_tokens = 0;  // counted once, however often a preemption recomputes them
  uint64_t cached_tokens = 0;  // those of them that came from the prefix cache
  uint64_t generated_tokens = 0;
  uint64_t late_masks = 0;  // draws that were repeated because their mask was late
  uint64_t steps = 0;
  double cache_usage = 0;  // the used fraction of the cache that the budget allows
  MemoryUsage memory;
  ExpertStats experts;
};

// Runs requests together on a thread of its own, the only one to drive the engine.
// All calls are safe on any thread, and only Stop waits for the engine.
class Batcher {
 public:
  // The engine must outlive the batcher.
  Batcher(Engine& engine, const BatcherOptions& options);
  ~Batcher();

  // Accepts all of the submissions, which must have one owner, or none. Errors:
  //  - InvalidArgument from CheckTokenRequest, or if they could not fit even an empty queue;
  //  - ResourceExhausted if more than max_batch + max_queue requests would then be open. An owner
  //    that has far fewer than another may exceed that by up to an eighth of max_queue;
  //  - Unavailable once the batcher has stopped or failed.
  absl::Status Submit(std::vector<Submission> submissions);
  absl::Status Submit(TokenRequest request, std::shared_ptr<Outbox> outbox);

  [[nodiscard]] const EngineLimits& limits() const;
  [[nodiscard]] BatcherStats stats() const;  // takes no lock
  [[nodiscard]] ExpertMap expert_map() const;

  // Returns Unavailable, with the cause, after Stop or an engine failure. Both are permanent.
  [[nodiscard]] absl::Status health() const;
  // Returns the cause if the engine has failed, even while stopping. Destroying it may then hang.
  // If a step is stuck, open requests get no ending, so their readers must check this.
  [[nodiscard]] absl::Status engine_failure() const;

  // Ends every open request as kUnavailable and joins the thread. No outbox wakes afterwards.
  // If a step is or gets stuck, it returns without doing so, and the destructor waits for the step.
  void Stop();

 private:
  class EngineThread;
  std::unique_ptr<EngineThread> thread_;
};

}  // namespace spillway
