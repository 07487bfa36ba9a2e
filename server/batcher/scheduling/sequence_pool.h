#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/batcher_options.h"
#include "server/batcher/fair_share.h"
#include "server/batcher/scheduling/prefix_sharing.h"
#include "server/batcher/scheduling/split_step.h"
#include "server/batcher/sequence/sequence.h"

namespace spillway {

// The limits set by the last shortage of memory. They hold until a slot is freed or they expire.
struct MemoryBackoff {
  int max_prompt_tokens = kUnlimitedTokens;
  bool admission_paused = false;
};

// Owns the running and waiting sequences, and moves them into and out of the engine's slots.
class SequencePool {
 public:
  SequencePool(Engine& engine, const BatcherOptions& options, std::atomic<uint64_t>& preemptions);

  [[nodiscard]] SequenceList sequences() const { return sequences_; }
  [[nodiscard]] int slot_count() const { return slot_count_; }
  [[nodiscard]] int slots_held() const {
    return slot_count_ - static_cast<int>(free_slots_.size());
  }
  [[nodiscard]] bool has_free_slot() const { return !free_slots_.empty(); }
  [[nodiscard]] bool all_hold_slots() const { return std::ssize(sequences_) == slots_held(); }
  [[nodiscard]] const FairShare& slot_shares() const { return slot_shares_; }
  [[nodiscard]] PrefixSharing& prefixes() { return prefixes_; }
  [[nodiscard]] SplitStep& split_step() { return split_step_; }
  [[nodiscard]] MemoryBackoff& backoff() { return backoff_; }
  // Of the sequences with a slot, finds the owner's youngest, or without an owner anybody's.
  [[nodiscard]] Sequence& Youngest(std::optional<Owner> owner) const;

  void Add(std::unique_ptr<Sequence> sequence) { sequences_.push_back(std::move(sequence)); }
  // Destroys the sequences that have ended, once no step refers to them.
  void RemoveEnded();

  void AssignSlot(Sequence& sequence);
  void FreeSlot(Sequence& sequence, bool preempted = false);
  void Preempt(Sequence& sequence);
  // Preempts the youngest sequence whose outbox is full. Returns false if there is none.
  bool PreemptStalled();
  // Frees the slots that ended sequences still hold, which abandons a split step that has one.
  // Returns false if there were none.
  bool FreeSlotsOfEnded();
  // `leaving` is a member whose slot is about to be freed.
  void AbandonSplitStep(const Sequence* leaving = nullptr);

 private:
  Engine& engine_;
  std::atomic<uint64_t>& preemptions_;
  const int slot_count_;
  std::vector<std::unique_ptr<Sequence>> sequences_;  // oldest first
  std::vector<int> free_slots_;
  FairShare slot_shares_;
  PrefixSharing prefixes_;
  SplitStep split_step_;
  MemoryBackoff backoff_;
};

}  // namespace spillway
