#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/status.h"
#include "engine/experts/expert_map.h"
#include "engine/experts/expert_stats.h"
#include "engine/kv/prefix_cache.h"
#include "engine/runtime/step.h"

namespace spillway {

struct EngineLimits {
  int vocab_size = 0;
  int max_sequences = 0;
  // The longest sequence, prompt and output together. Alone, and fed `min_step_tokens` or fewer
  // at a time, it fits the budget.
  int max_context = 0;
  int min_step_tokens = 0;
  int max_step_tokens = 0;  // the most prompt tokens worth putting in one step
  // The same while other sequences are decoding, whose next tokens wait for the step.
  int max_mixed_step_tokens = 0;
  int max_steps_in_flight = 1;

  // With offloaded experts, a step costs much the same for few prompt tokens as for many. So
  // beside decoding sequences, more than max_mixed_step_tokens should run as a step of their own,
  // split into parts of this many layers. It is 0 if steps cannot be split.
  int layers_per_part = 0;
  int layers = 0;

  int prefix_page_tokens = 0;  // prefixes are cached in units of this many; 0 if they are not

  // What each sequence's recurrent state takes from spare_tokens(). It is 0 for a model without
  // one. A state cannot go back, so a slot must then continue exactly where its last step ended.
  int64_t state_tokens = 0;
  [[nodiscard]] bool has_states() const { return state_tokens > 0; }
};

// Bytes held on the compute device.
struct MemoryUsage {
  size_t budget = 0;
  size_t weights = 0;
  size_t kv = 0;      // the pages and recurrent states of sequences
  size_t prefix = 0;  // cached prefixes that no sequence uses, and snapshots
  size_t scratch = 0;
  size_t experts = 0;  // resident experts, or the slots of their cache
  uint64_t kv_growths = 0;
  uint64_t scratch_growths = 0;
};

// Runs steps. One thread drives it; the first five calls are safe on any thread and never wait.
class Engine {
 public:
  virtual ~Engine() = default;

  [[nodiscard]] virtual const EngineLimits& limits() const = 0;
  [[nodiscard]] virtual MemoryUsage memory() const = 0;
  [[nodiscard]] virtual ExpertStats expert_stats() const = 0;
  [[nodiscard]] virtual ExpertMap expert_map() const { return {}; }
  // Tells people where the experts are kept. It is empty for a model without any.
  [[nodiscard]] virtual std::string DescribeExperts() const = 0;

  // Estimates how many more tokens the cache could take. It is for admission, and no promise.
  [[nodiscard]] virtual int64_t spare_tokens() const = 0;

  // Finds the memory that the plan needs and queues it. Returns false, with nothing queued and no
  // sequence changed, if there is no room. Pools can only trade memory while no step is in flight,
  // so collect and try again before making the plan smaller. Even the smallest plan can fail, if
  // another process has taken the device's memory.
  [[nodiscard]] virtual bool Submit(const StepPlan& plan) = 0;

  // Waits for the oldest step in flight. After an error (a lost device, a failed read of
  // experts or a stuck worker) the engine is unusable, and destroying it may hang.
  virtual absl::StatusOr<StepResult> Collect() = 0;

  // The buffer for SampleRow::mask in the slot's draws. Any thread may write to it.
  [[nodiscard]] virtual std::span<uint32_t> mask(int slot) = 0;

  // Returns null if no prefixes are cached, in which case prefix_page_tokens is 0.
  [[nodiscard]] virtual PrefixCache* prefix_cache() { return nullptr; }

  // Frees the slot's cache. A step in flight may still name the slot, and the next may reuse it.
  virtual void Release(int slot) = 0;

  // Unmaps the memory that neither a sequence nor the prefix cache holds. No step may be in flight.
  virtual void Trim() = 0;
};

}  // namespace spillway
