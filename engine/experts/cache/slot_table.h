#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "engine/experts/cache/expert_policy.h"
#include "engine/experts/expert_layout.h"

namespace spillway {

inline constexpr int kNoSlot = -1;

// Which record lies in which slot of a cache. It knows no device, and one thread uses it.
//
// A record is either kept or transient, which means loaded for one use. Transient records share a
// few slots, so a stream of them does not flush the cache. They get as many slots as they recently
// held at once; transient records beyond that become kept. A slot that is held (in use) is never
// given to another record. Only Resize allocates.
class SlotTable {
 public:
  // Starts with no slots. `policy` must outlive the table.
  SlotTable(const ExpertPolicy& policy, int records, int slices);

  [[nodiscard]] int size() const { return static_cast<int>(slots_.size()); }
  [[nodiscard]] int unheld() const { return size() - held_; }
  // Any thread may call this one.
  [[nodiscard]] int Find(RecordId record) const {
    return slot_of_[record].load(std::memory_order_relaxed);
  }
  // Kept records that lost their slot.
  [[nodiscard]] uint64_t evictions() const { return evictions_; }

  // Holds are reference counts.
  void Hold(int slot);
  void Release(int slot);

  // Whether there is an empty slot, or the policy prefers `record` to the coldest kept one.
  [[nodiscard]] bool WouldKeep(RecordId record) const;

  // Gives a slot, held once, to a record that has none. There must be an unheld slot. An empty one
  // comes first, and its record is kept. Then, if `may_keep` and WouldKeep, the coldest kept one;
  // else the record is transient, in the oldest transient slot or, failing that, the coldest kept
  // one.
  int Claim(RecordId record, bool may_keep);
  // The slot's record was wanted again. If it was transient and WouldKeep, it is now kept.
  void NoteHit(int slot);
  // Empties an unheld slot that could not be filled.
  void Forget(int slot);

  struct Move {
    int from;
    int to;
  };
  // No slot may be held. When shrinking, the hottest records stay: the caller must copy each move.
  std::vector<Move> Resize(int slots);

 private:
  static constexpr RecordId kNoRecord = -1;

  struct Slot {
    RecordId record = kNoRecord;
    int holds = 0;
    bool transient = false;
    int position = 0;  // in its layer's `kept`
  };
  struct Kept {
    int expert;
    int slot;
  };
  // Scores change one layer at a time, so each layer caches which of its records is the coldest.
  struct Layer {
    std::vector<Kept> kept;
    mutable Kept coldest = {0, kNoSlot};  // of the unheld ones
    mutable float coldest_score = 0;
    mutable uint64_t as_of_visit = kNever;
  };
  static constexpr uint64_t kNever = UINT64_MAX;

  [[nodiscard]] Layer& LayerOf(RecordId record) { return layers_[record / layer_records_]; }
  void FindColdestIn(const Layer& layer) const;
  [[nodiscard]] int ColdestKept() const;
  [[nodiscard]] int OldestTransient() const;
  [[nodiscard]] bool Outranks(RecordId record, int slot) const;
  void Link(int slot, RecordId record, bool transient);
  void Unlink(int slot);
  void Keep(int transient_slot);
  void KeepSpareTransient();

  const ExpertPolicy& policy_;
  int slices_;
  int layer_records_;
  std::vector<std::atomic<int>> slot_of_;
  std::vector<Slot> slots_;
  std::vector<Layer> layers_;
  std::vector<int> empty_;      // the lowest last
  std::vector<int> transient_;  // the oldest first
  int held_ = 0;
  int held_transient_ = 0;
  int max_held_transient_ = 0;  // in this period
  uint64_t period_end_ = 0;     // in the policy's total visits
  uint64_t evictions_ = 0;
};

}  // namespace spillway
