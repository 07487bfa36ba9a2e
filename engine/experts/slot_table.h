#pragma once

#include <cstdint>
#include <vector>

#include "engine/experts/expert_layout.h"
#include "engine/experts/expert_policy.h"

namespace spillway {

inline constexpr int kNoSlot = -1;

// Which record lies in which slot of a cache. It knows no device, and one thread uses it.
//
// A record is either kept or only passing through. Passing records share a few slots, so a stream
// of them flushes nothing. A slot that is held is never given to another record.
class SlotTable {
 public:
  // Starts with no slots. `policy` must outlive the table.
  SlotTable(const ExpertPolicy& policy, int records, int slices);

  [[nodiscard]] int size() const;
  [[nodiscard]] int unheld() const;
  [[nodiscard]] int Find(RecordId record) const;
  [[nodiscard]] uint64_t evictions() const;

  // Holds are counted.
  void Hold(int slot);
  void Release(int slot);

  // Whether there is an empty slot, or the policy prefers `record` to the coldest kept one.
  [[nodiscard]] bool WouldKeep(RecordId record) const;

  // Gives a slot, held once, to a record that has none. There must be an unheld slot. An empty one
  // comes first, and its record is kept. Then, if `may_keep` and WouldKeep, the coldest kept one;
  // else the record is passing, in the oldest passing slot or, failing that, the coldest kept one.
  int Claim(RecordId record, bool may_keep);
  // The slot's record was wanted again. If it was passing and WouldKeep, it is now kept.
  void NoteHit(int slot);

  struct Move {
    int from;
    int to;
  };
  // No slot may be held. When shrinking, the hottest records stay: the caller must copy each move.
  std::vector<Move> Resize(int slots);
};

}  // namespace spillway
