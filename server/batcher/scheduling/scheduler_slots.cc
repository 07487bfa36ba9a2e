// Who gets a slot, and who loses one.

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "server/batcher/scheduling/scheduler.h"

namespace spillway {
namespace {

// Admission leaves each sequence room to generate this many tokens. Most replies end far short of
// max_tokens, so reserving all of those would leave the cache half empty.
constexpr int kLookaheadTokens = 16;
// Later requests that may pass one that is waiting for memory.
constexpr int kMaxOvertakes = 16;

}  // namespace

absl::Status Scheduler::Admit() {
  if (std::ssize(sequences_) == slots_held()) return absl::OkStatus();
  AdmitInOrder();
  return AdmitUnderShare();
}

// Oldest first. A few may pass a new request that does not fit; none passes a preempted one.
void Scheduler::AdmitInOrder() {
  const auto owed = std::ranges::find_if(sequences_, [](const auto& sequence) {
    return sequence->owed_room && sequence->wants_slot();
  });
  int64_t unclaimed = UnclaimedTokens();
  Sequence* blocked = nullptr;
  prefixes_.BeginRound();
  for (const auto& sequence : sequences_) {
    prefixes_.NoteAdmitted(*sequence);
    if (!sequence->wants_slot()) continue;
    if (owed != sequences_.end() && held_slots_.HoldsMore(sequence->owner(), (*owed)->owner()))
      continue;
    if (prefixes_.ShouldWait(*sequence)) continue;
    // Looking a prefix up takes too long to do for a whole queue in every turn.
    const auto fits = [&] {
      return Fits(*sequence, unclaimed) ||
             (blocked == nullptr && !free_slots_.empty() &&
              Fits(*sequence, unclaimed + prefixes_.SharedTokens(*sequence)));
    };
    while (blocked == nullptr && !fits() && PreemptStalled()) unclaimed = UnclaimedTokens();
    if (fits()) {
      const int64_t spare = engine_.spare_tokens();
      GiveSlot(*sequence);
      unclaimed -= spare - engine_.spare_tokens() + sequence->TokensToCome(kLookaheadTokens);
      if (blocked != nullptr) ++blocked->times_overtaken;
    } else if (sequence->started || free_slots_.empty()) {
      return;
    } else if (blocked == nullptr) {
      blocked = sequence.get();
    }
    if (blocked != nullptr && blocked->times_overtaken >= kMaxOvertakes) return;
  }
}

// Of those that are still waiting, any that has less than its share goes first.
absl::Status Scheduler::AdmitUnderShare() {
  prefixes_.BeginRound();
  for (const auto& sequence : sequences_) prefixes_.NoteAdmitted(*sequence);
  std::optional<Owner> first_in_line;
  int64_t hopeless = std::numeric_limits<int64_t>::max();  // tokens for which no room can be made
  for (const auto& sequence : sequences_) {
    if (!sequence->wants_slot()) continue;
    const Owner owner = sequence->owner();
    if (!first_in_line) first_in_line = owner;
    // A owner that is running does not hold up a poorer one for which there is room.
    const bool passes =
        !sequence->started && !free_slots_.empty() && held_slots_.HoldsMore(*first_in_line, owner);
    if (!passes && !sequence->owed_room && !held_slots_.FindVictim(owner, 1)) continue;
    const int64_t tokens = sequence->TokensToCome(kLookaheadTokens);
    if (tokens >= hopeless || prefixes_.ShouldWait(*sequence)) continue;
    const int64_t shortfall = tokens - UnclaimedTokens() - prefixes_.SharedTokens(*sequence);
    if (!RicherCouldFree(owner, shortfall)) {
      hopeless = tokens;
      continue;
    }
    bool fits = passes && shortfall <= 0;
    if (!fits) {
      SPILLWAY_ASSIGN_OR_RETURN(fits, TakeRoomFromRicher(*sequence));
    }
    if (fits) GiveSlot(*sequence);
  }
  return absl::OkStatus();
}

// So that nobody is preempted in vain. Pages that sequences share make it too hopeful.
bool Scheduler::RicherCouldFree(Owner asker, int64_t tokens) const {
  if (tokens <= 0) return true;
  std::map<Owner, std::vector<const Sequence*>> running;
  for (const auto& sequence : sequences_) {
    if (sequence->slot >= 0) running[sequence->owner()].push_back(sequence.get());
  }
  for (FairShare left = held_slots_; tokens > 0;) {
    const std::optional<Owner> richer = left.FindVictim(asker, 1);
    if (!richer) return false;
    const Sequence* victim = running[*richer].back();
    running[*richer].pop_back();
    left.Add(*richer, -1);
    tokens -= victim->cached_tokens() + state_tokens_ + victim->TokensToCome(kLookaheadTokens);
  }
  return true;
}

// Where a request's share is a single slot, its choices take turns with the other requests.
void Scheduler::SendToBackIfServed(Owner owner) {
  if (held_slots_.HeldByRequest(owner) > 0 || std::ssize(sequences_) == slots_held()) return;
  std::ranges::stable_partition(sequences_, [&](const auto& sequence) {
    return sequence->started || sequence->owner() != owner;
  });
}

absl::StatusOr<bool> Scheduler::TakeRoomFromRicher(Sequence& sequence) {
  while (!Fits(sequence, UnclaimedTokens() + prefixes_.SharedTokens(sequence))) {
    const std::optional<Owner> richer = held_slots_.FindVictim(sequence.owner(), 1);
    Sequence* victim = richer ? YoungestOf(richer) : nullptr;
    // Preempting a member of the parted step would throw away the other members' layers.
    if (victim == nullptr || victim->in_parts) return false;
    if (victim->in_flight()) {
      SPILLWAY_RETURN_IF_ERROR(CollectAll());
      continue;
    }
    Preempt(*victim);
    crowded_ = false;
    sequence.owed_room = true;
  }
  return true;
}

// Of the sequences with a slot: the owner's, or without one anybody's.
Sequence* Scheduler::YoungestOf(std::optional<Owner> owner) const {
  const auto found =
      std::find_if(sequences_.rbegin(), sequences_.rend(), [&](const auto& sequence) {
        return sequence->slot >= 0 && sequence->owner() == owner.value_or(sequence->owner());
      });
  return found->get();
}

void Scheduler::GiveSlot(Sequence& sequence) {
  held_slots_.Add(sequence.owner(), 1);
  sequence.owed_room = false;
  sequence.slot = free_slots_.back();
  free_slots_.pop_back();
  sequence.guidance().UseMask(engine_.mask(sequence.slot));
  prefixes_.Recall(sequence);
  prefixes_.NoteAdmitted(sequence);
}

int64_t Scheduler::UnclaimedTokens() const {
  // The engine has found room for the parted step, whose members still have its tokens to come.
  int64_t tokens = engine_.spare_tokens() + chooser_.parted().tokens();
  for (const auto& sequence : sequences_) {
    if (sequence->slot >= 0) tokens -= sequence->TokensToCome(kLookaheadTokens);
  }
  return tokens;
}

bool Scheduler::Fits(const Sequence& sequence, int64_t unclaimed) const {
  if (slots_held() == 0) return true;  // the engine promises room for any one sequence
  return !free_slots_.empty() && !crowded_ && sequence.TokensToCome(kLookaheadTokens) <= unclaimed;
}

bool Scheduler::PreemptStalled() {
  const auto found = std::find_if(sequences_.rbegin(), sequences_.rend(), [](const auto& sequence) {
    return sequence->slot >= 0 && sequence->stalled_since && !sequence->in_flight();
  });
  if (found == sequences_.rend()) return false;
  Preempt(**found);
  crowded_ = false;
  return true;
}

void Scheduler::Preempt(Sequence& sequence) {
  if (sequence.started && sequence.cached_tokens() > 0) ++counters_.preemptions;
  FreeSlot(sequence, /*preempted=*/true);
  sequence.Rewind();
}

bool Scheduler::FreeSlotsOfEnded() {
  const int held = slots_held();
  for (const auto& sequence : sequences_) {
    if (sequence->ended && sequence->slot >= 0) FreeSlot(*sequence);
  }
  if (slots_held() == held) return false;
  crowded_ = false;
  return true;
}

void Scheduler::FreeSlot(Sequence& sequence, bool preempted) {
  if (sequence.in_parts) AbandonParts(&sequence);
  sequence.guidance().UseMask({});
  prefixes_.Release(sequence, preempted);
  free_slots_.push_back(std::exchange(sequence.slot, -1));
  held_slots_.Add(sequence.owner(), -1);
  max_prompt_tokens_ = kUnlimitedTokens;
}

// A recurrent state has taken the step in some of its layers and cannot go back. So its sequence
// starts again from the prefix cache. One that loses earlier steps this way gets whole steps from
// then on, or a shortage that keeps returning would never let it finish.
void Scheduler::AbandonParts(const Sequence* leaving) {
  const std::vector<Sequence*> members = chooser_.parted().members();
  chooser_.AbandonParts();
  if (state_tokens_ == 0) return;
  for (Sequence* member : members) {
    if (member->cached_tokens() > 0) {
      member->shuns_parts = true;
      if (member != leaving && !member->ended) ++counters_.preemptions;
    }
    engine_.Release(member->slot);
    member->Rewind();
  }
  for (Sequence* member : members) {
    if (member != leaving && !member->ended) prefixes_.Recall(*member);
  }
}

}  // namespace spillway
