#include "server/batcher/scheduling/sequence_pool.h"

#include <algorithm>

namespace spillway {

SequencePool::SequencePool(Engine& engine, const BatcherOptions& options,
                           std::atomic<uint64_t>& preemptions)
    : engine_(engine),
      preemptions_(preemptions),
      slot_count_(std::min(options.max_batch, engine.limits().max_sequences)),
      prefixes_(engine, options.prefix_cache) {
  SPILLWAY_CHECK(slot_count_ > 0);
  for (int slot = slot_count_ - 1; slot >= 0; --slot) free_slots_.push_back(slot);
}

Sequence& SequencePool::Youngest(std::optional<Owner> owner) const {
  return **std::find_if(sequences_.rbegin(), sequences_.rend(), [&](const auto& sequence) {
    return sequence->slot >= 0 && (!owner || sequence->owner() == *owner);
  });
}

void SequencePool::RemoveEnded() {
  if (!split_step_.has_live_member()) FreeSlotsOfEnded();
  std::optional<Owner> served;
  std::erase_if(sequences_, [&](const auto& sequence) {
    const bool unused = sequence->ended && sequence->slot < 0 && !sequence->in_flight();
    if (unused && sequence->started) served = sequence->owner();
    return unused;
  });
  if (!served || slot_shares_.HeldByRequest(*served) > 0 || all_hold_slots()) return;
  // A request whose share is a single slot takes turns with the others: after each of its choices,
  // the remaining ones go to the back of the queue.
  std::ranges::stable_partition(sequences_, [&](const auto& sequence) {
    return sequence->started || sequence->owner() != *served;
  });
}

void SequencePool::AssignSlot(Sequence& sequence) {
  slot_shares_.Add(sequence.owner(), 1);
  sequence.has_preempted = false;
  sequence.slot = free_slots_.back();
  free_slots_.pop_back();
  sequence.masks().SetBuffer(engine_.mask(sequence.slot));
  prefixes_.MatchPrefix(sequence);
  prefixes_.NoteRunning(sequence);
}

void SequencePool::FreeSlot(Sequence& sequence, bool preempted) {
  if (sequence.in_split_step) AbandonSplitStep(&sequence);
  sequence.masks().SetBuffer({});
  prefixes_.Release(sequence, preempted);
  free_slots_.push_back(std::exchange(sequence.slot, -1));
  slot_shares_.Add(sequence.owner(), -1);
  backoff_ = {};
}

void SequencePool::Preempt(Sequence& sequence) {
  if (sequence.started && sequence.computed_tokens() > 0) ++preemptions_;
  FreeSlot(sequence, /*preempted=*/true);
  sequence.ResetComputed();
}

bool SequencePool::PreemptStalled() {
  const auto found = std::find_if(sequences_.rbegin(), sequences_.rend(), [](const auto& sequence) {
    return sequence->slot >= 0 && sequence->stalled_since && !sequence->in_flight();
  });
  if (found == sequences_.rend()) return false;
  Preempt(**found);
  return true;
}

bool SequencePool::FreeSlotsOfEnded() {
  const int held = slots_held();
  for (const auto& sequence : sequences_) {
    if (sequence->ended && sequence->slot >= 0) FreeSlot(*sequence);
  }
  return slots_held() < held;
}

// A recurrent state has taken the step in some of its layers and cannot go back, so its sequence
// starts again from the prefix cache. One that loses earlier steps this way gets whole steps from
// then on, or a recurring shortage would never let it finish.
void SequencePool::AbandonSplitStep(const Sequence* leaving) {
  const std::vector<Sequence*> members = split_step_.members();
  split_step_.Clear();
  if (!engine_.limits().has_states()) return;
  for (Sequence* member : members) {
    if (member->computed_tokens() > 0) {
      member->needs_whole_steps = true;
      if (member != leaving && !member->ended) ++preemptions_;
    }
    engine_.Release(member->slot);
    member->ResetComputed();
  }
  for (Sequence* member : members) {
    if (member != leaving && !member->ended) prefixes_.MatchPrefix(*member);
  }
}

}  // namespace spillway
