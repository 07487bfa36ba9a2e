#include "engine/experts/cache/slot_table.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "base/status.h"

namespace spillway {
namespace {

// A passing slot that this many steps could have done without goes back to the cache.
constexpr int kPassingPeriodSteps = 4;

}  // namespace

SlotTable::SlotTable(const ExpertPolicy& policy, int records, int slices)
    : policy_(policy),
      slices_(slices),
      layer_records_(records / policy.layers()),
      slot_of_(records, kNoSlot),
      layers_(policy.layers()) {
  for (Layer& layer : layers_) layer.kept.reserve(layer_records_);
}

void SlotTable::Hold(int slot) {
  Slot& entry = slots_[slot];
  SPILLWAY_CHECK(entry.record != kNoRecord);
  if (entry.holds++ > 0) return;
  ++held_;
  if (entry.passing) {
    most_held_passing_ = std::max(most_held_passing_, ++held_passing_);
  } else if (Layer& layer = LayerOf(entry.record); layer.coldest.slot == slot) {
    layer.as_of_visit = kNever;
  }
}

void SlotTable::Release(int slot) {
  Slot& entry = slots_[slot];
  SPILLWAY_CHECK(entry.holds > 0);
  if (--entry.holds > 0) return;
  --held_;
  if (entry.passing) {
    --held_passing_;
  } else {
    LayerOf(entry.record).as_of_visit = kNever;
  }
}

bool SlotTable::WouldKeep(RecordId record) const {
  return !empty_.empty() || Outranks(record, ColdestKept());
}

int SlotTable::Claim(RecordId record, bool may_keep) {
  SPILLWAY_CHECK(Find(record) == kNoSlot && unheld() > 0);
  KeepSparePassing();
  int slot = kNoSlot;
  bool passing = false;
  if (empty_.empty()) {
    if (may_keep) slot = ColdestKept();
    passing = !Outranks(record, slot);
    if (passing) slot = OldestPassing();
    if (slot == kNoSlot) slot = ColdestKept();
    if (!slots_[slot].passing) ++evictions_;
    Unlink(slot);
  } else {
    slot = empty_.back();
    empty_.pop_back();
  }
  Link(slot, record, passing);
  Hold(slot);
  return slot;
}

void SlotTable::NoteHit(int slot) {
  if (slots_[slot].passing && WouldKeep(slots_[slot].record)) Keep(slot);
}

void SlotTable::Forget(int slot) {
  SPILLWAY_CHECK(slots_[slot].record != kNoRecord && slots_[slot].holds == 0);
  Unlink(slot);
  empty_.push_back(slot);
}

std::vector<SlotTable::Move> SlotTable::Resize(int slots) {
  SPILLWAY_CHECK(held_ == 0 && slots >= 0);
  std::vector<int> filled;
  for (int slot = 0; slot < size(); ++slot) {
    if (slots_[slot].record != kNoRecord) filled.push_back(slot);
  }
  if (std::ssize(filled) > slots) {
    // Among equals the lower slot stays, since it needs no move.
    std::ranges::nth_element(filled, filled.begin() + slots, {}, [&](int slot) {
      return std::tuple(-policy_.Score(slots_[slot].record / slices_), slot);
    });
    for (const int slot : std::span(filled).subspan(slots)) {
      if (!slots_[slot].passing) ++evictions_;
      Unlink(slot);
    }
    filled.resize(slots);
  }

  std::vector<Move> moves;
  int target = 0;
  for (const int slot : filled) {
    if (slot < slots) continue;
    while (slots_[target].record != kNoRecord) ++target;
    const Slot moved = slots_[slot];
    Unlink(slot);
    Link(target, moved.record, moved.passing);
    moves.push_back({slot, target});
  }

  slots_.resize(slots);
  passing_.reserve(slots);
  empty_.reserve(slots);
  empty_.clear();
  for (int slot = slots - 1; slot >= 0; --slot) {
    if (slots_[slot].record == kNoRecord) empty_.push_back(slot);
  }
  return moves;
}

void SlotTable::FindColdestIn(const Layer& layer) const {
  Kept coldest = {0, kNoSlot};
  float lowest = std::numeric_limits<float>::infinity();
  for (const Kept& kept : layer.kept) {
    const float score = policy_.Score(kept.expert);
    if (score < lowest && slots_[kept.slot].holds == 0) {
      lowest = score;
      coldest = kept;
    }
  }
  layer.coldest = coldest;
  layer.coldest_score = lowest;
}

int SlotTable::ColdestKept() const {
  int coldest = kNoSlot;
  float lowest = std::numeric_limits<float>::infinity();
  for (int index = 0; index < policy_.layers(); ++index) {
    const Layer& layer = layers_[index];
    if (layer.as_of_visit != policy_.visits(index)) {
      FindColdestIn(layer);
      layer.as_of_visit = policy_.visits(index);
    }
    if (layer.coldest_score < lowest) {
      lowest = layer.coldest_score;
      coldest = layer.coldest.slot;
    }
  }
  return coldest;
}

int SlotTable::OldestPassing() const {
  if (std::ssize(passing_) == held_passing_) return kNoSlot;
  return *std::ranges::find_if(passing_, [&](int slot) { return slots_[slot].holds == 0; });
}

bool SlotTable::Outranks(RecordId record, int slot) const {
  return slot != kNoSlot && policy_.ShouldReplace(slots_[slot].record / slices_, record / slices_);
}

void SlotTable::Link(int slot, RecordId record, bool passing) {
  Slot& entry = slots_[slot];
  entry.record = record;
  entry.passing = passing;
  slot_of_[record] = slot;
  if (passing) {
    passing_.push_back(slot);
    return;
  }
  Layer& layer = LayerOf(record);
  entry.position = static_cast<int>(layer.kept.size());
  layer.kept.push_back({record / slices_, slot});
  layer.as_of_visit = kNever;
}

void SlotTable::Unlink(int slot) {
  Slot& entry = slots_[slot];
  if (entry.passing) {
    passing_.erase(std::ranges::find(passing_, slot));
  } else {
    Layer& layer = LayerOf(entry.record);
    slots_[layer.kept.back().slot].position = entry.position;
    layer.kept[entry.position] = layer.kept.back();
    layer.kept.pop_back();
    layer.as_of_visit = kNever;
  }
  slot_of_[entry.record] = kNoSlot;
  entry.record = kNoRecord;
}

void SlotTable::Keep(int passing_slot) {
  const RecordId record = slots_[passing_slot].record;
  if (slots_[passing_slot].holds > 0) --held_passing_;
  Unlink(passing_slot);
  Link(passing_slot, record, /*passing=*/false);
}

// Passing slots are overwritten before their layer comes round again, so they never hit. Without
// this, the many that a long prompt needed would be lost to decoding for good.
void SlotTable::KeepSparePassing() {
  if (policy_.total_visits() < period_end_) return;
  while (std::ssize(passing_) > most_held_passing_) Keep(OldestPassing());
  most_held_passing_ = held_passing_;
  period_end_ = policy_.total_visits() + kPassingPeriodSteps * policy_.layers();
}

}  // namespace spillway
