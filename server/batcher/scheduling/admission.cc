#include "server/batcher/scheduling/admission.h"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <vector>

namespace spillway {
namespace {

// Admission leaves each sequence room to generate this many tokens. Most replies end far short of
// max_tokens, so reserving all of those would leave the cache half empty.
constexpr int kLookaheadTokens = 16;
// This many later requests may overtake one that is waiting for memory.
constexpr int kMaxOvertakes = 16;

}  // namespace

absl::Status Admission::Admit() {
  if (pool_.all_hold_slots()) return absl::OkStatus();
  AdmitInOrder();
  return AdmitByFairShare();
}

// Admits the oldest first. A few may overtake a new request that does not fit, but none overtakes a
// preempted one.
void Admission::AdmitInOrder() {
  PrefixSharing& prefixes = pool_.prefixes();
  const FairShare& shares = pool_.slot_shares();
  const SequenceList sequences = pool_.sequences();
  // If others were preempted for a sequence, owners with more slots must not take that room back.
  const auto preemptor = std::ranges::find_if(sequences, [](const auto& sequence) {
    return sequence->has_preempted && sequence->wants_slot();
  });
  int64_t unreserved = UnreservedTokens();
  Sequence* blocked = nullptr;
  prefixes.BeginRound();
  for (const auto& sequence : sequences) {
    prefixes.NoteRunning(*sequence);
    if (!sequence->wants_slot()) continue;
    if (preemptor != sequences.end() && shares.HoldsMore(sequence->owner(), (*preemptor)->owner()))
      continue;
    if (prefixes.ShouldWait(*sequence)) continue;
    // Looking a prefix up takes too long to do for a whole queue in every turn.
    const auto fits = [&] {
      return Fits(*sequence, unreserved) ||
             (blocked == nullptr && pool_.has_free_slot() &&
              Fits(*sequence, unreserved + prefixes.SharedTokens(*sequence)));
    };
    while (blocked == nullptr && !fits() && pool_.PreemptStalled()) unreserved = UnreservedTokens();
    if (fits()) {
      const int64_t spare = engine_.spare_tokens();
      pool_.AssignSlot(*sequence);
      unreserved -= spare - engine_.spare_tokens() + sequence->TokensToReserve(kLookaheadTokens);
      if (blocked != nullptr) ++blocked->times_overtaken;
    } else if (sequence->started || !pool_.has_free_slot()) {
      return;
    } else if (blocked == nullptr) {
      blocked = sequence.get();
    }
    if (blocked != nullptr && blocked->times_overtaken >= kMaxOvertakes) return;
  }
}

// Admits, out of order, the waiting sequences whose owners hold less than their share.
absl::Status Admission::AdmitByFairShare() {
  PrefixSharing& prefixes = pool_.prefixes();
  const FairShare& shares = pool_.slot_shares();
  prefixes.BeginRound();
  for (const auto& sequence : pool_.sequences()) prefixes.NoteRunning(*sequence);
  std::optional<Owner> first_in_line;
  int64_t too_many = std::numeric_limits<int64_t>::max();  // no room can be made for this many
  for (const auto& sequence : pool_.sequences()) {
    if (!sequence->wants_slot()) continue;
    const Owner owner = sequence->owner();
    if (!first_in_line) first_in_line = owner;
    // An owner that is running does not hold up one with fewer slots for which there is room.
    const bool overtakes =
        !sequence->started && pool_.has_free_slot() && shares.HoldsMore(*first_in_line, owner);
    if (!overtakes && !sequence->has_preempted && !shares.FindVictim(owner, 1)) continue;
    const int64_t tokens = sequence->TokensToReserve(kLookaheadTokens);
    if (tokens >= too_many || prefixes.ShouldWait(*sequence)) continue;
    const int64_t shortfall = tokens - UnreservedTokens() - prefixes.SharedTokens(*sequence);
    if (!PreemptionCouldFree(owner, shortfall)) {
      too_many = tokens;
      continue;
    }
    bool fits = overtakes && shortfall <= 0;
    if (!fits) {
      SPILLWAY_ASSIGN_OR_RETURN(fits, PreemptUntilFits(*sequence));
    }
    if (fits) pool_.AssignSlot(*sequence);
  }
  return absl::OkStatus();
}

// This check keeps sequences from being preempted in vain. It overestimates if they share pages.
bool Admission::PreemptionCouldFree(Owner asker, int64_t tokens) const {
  if (tokens <= 0) return true;
  std::map<Owner, std::vector<const Sequence*>> running;
  for (const auto& sequence : pool_.sequences()) {
    if (sequence->slot >= 0) running[sequence->owner()].push_back(sequence.get());
  }
  for (FairShare left = pool_.slot_shares(); tokens > 0;) {
    const std::optional<Owner> larger = left.FindVictim(asker, 1);
    if (!larger) return false;
    const Sequence* victim = running[*larger].back();
    running[*larger].pop_back();
    left.Add(*larger, -1);
    tokens -= victim->computed_tokens() + engine_.limits().state_tokens +
              victim->TokensToReserve(kLookaheadTokens);
  }
  return true;
}

absl::StatusOr<bool> Admission::PreemptUntilFits(Sequence& sequence) {
  while (!Fits(sequence, UnreservedTokens() + pool_.prefixes().SharedTokens(sequence))) {
    const std::optional<Owner> larger = pool_.slot_shares().FindVictim(sequence.owner(), 1);
    if (!larger) return false;
    Sequence& victim = pool_.Youngest(larger);
    // Preempting a member of the split step would throw away the layers that the others have run.
    if (victim.in_split_step) return false;
    if (victim.in_flight()) {
      SPILLWAY_RETURN_IF_ERROR(runner_.CollectAll());
      continue;
    }
    pool_.Preempt(victim);
    sequence.has_preempted = true;
  }
  return true;
}

int64_t Admission::UnreservedTokens() const {
  // The split step's tokens are added back, since both the engine and its members count them.
  int64_t tokens = engine_.spare_tokens() + pool_.split_step().tokens();
  for (const auto& sequence : pool_.sequences()) {
    if (sequence->slot >= 0) tokens -= sequence->TokensToReserve(kLookaheadTokens);
  }
  return tokens;
}

bool Admission::Fits(const Sequence& sequence, int64_t unreserved) const {
  if (pool_.slots_held() == 0) return true;  // the engine promises room for any one sequence
  return pool_.has_free_slot() && !pool_.backoff().admission_paused &&
         sequence.TokensToReserve(kLookaheadTokens) <= unreserved;
}

}  // namespace spillway
