#include "engine/experts/cache/slot_table.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "base/status.h"

namespace spillway {
namespace {

// A transient slot that was not needed for this many steps becomes a kept one again.
constexpr int kTransientPeriodSteps = 4;

}  // namespace

SlotTable::SlotTable(const ExpertPolicy& policy, int records, int slices)
    : policy_(policy),
      slices_(slices),
      layer_records_(records / policy.layers()),
      slot_of_(records),
      layers_(policy.layers()) {
  for (std::atomic<int>& slot : slot_of_) slot = kNoSlot;
  for (Layer& layer : layers_) layer.kept.reserve(layer_records_);
}

void SlotTable::Hold(int slot) {
  Slot& entry = slots_[slot];
  SPILLWAY_CHECK(entry.record != kNoRecord);
  if (entry.holds++ > 0) return;
  ++held_;
  if (entry.transient) {
    max_held_transient_ = std::max(max_held_transient_, ++held_transient_);
  } else if (Layer& layer = LayerOf(entry.record); layer.coldest.slot == slot) {
    layer.as_of_visit = kNever;
  }
}

void SlotTable::Release(int slot) {
  Slot& entry = slots_[slot];
  SPILLWAY_CHECK(entry.holds > 0);
  if (--entry.holds > 0) return;
  --held_;
  if (entry.transient) {
    --held_transient_;
  } else {
    LayerOf(entry.record).as_of_visit = kNever;
  }
}

bool SlotTable::WouldKeep(RecordId record) const {
  return !empty_.empty() || Outranks(record, ColdestKept());
}

int SlotTable::Claim(RecordId record, bool may_keep) {
  SPILLWAY_CHECK(Find(record) == kNoSlot && unheld() > 0);
  KeepSpareTransient();
  int slot = kNoSlot;
  bool transient = false;
  if (empty_.empty()) {
    if (may_keep) slot = ColdestKept();
    transient = !Outranks(record, slot);
    if (transient) slot = OldestTransient();
    if (slot == kNoSlot) slot = ColdestKept();
    if (!slots_[slot].transient) ++evictions_;
    Unlink(slot);
  } else {
    slot = empty_.back();
    empty_.pop_back();
  }
  Link(slot, record, transient);
  Hold(slot);
  return slot;
}

void SlotTable::NoteHit(int slot) {
  if (slots_[slot].transient && WouldKeep(slots_[slot].record)) Keep(slot);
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
      if (!slots_[slot].transient) ++evictions_;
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
    Link(target, moved.record, moved.transient);
    moves.push_back({slot, target});
  }

  slots_.resize(slots);
  transient_.reserve(slots);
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

int SlotTable::OldestTransient() const {
  if (std::ssize(transient_) == held_transient_) return kNoSlot;
  return *std::ranges::find_if(transient_, [&](int slot) { return slots_[slot].holds == 0; });
}

bool SlotTable::Outranks(RecordId record, int slot) const {
  return slot != kNoSlot && policy_.ShouldReplace(slots_[slot].record / slices_, record / slices_);
}

void SlotTable::Link(int slot, RecordId record, bool transient) {
  Slot& entry = slots_[slot];
  entry.record = record;
  entry.transient = transient;
  slot_of_[record].store(slot, std::memory_order_relaxed);
  if (transient) {
    transient_.push_back(slot);
    return;
  }
  Layer& layer = LayerOf(record);
  entry.position = static_cast<int>(layer.kept.size());
  layer.kept.push_back({record / slices_, slot});
  layer.as_of_visit = kNever;
}

void SlotTable::Unlink(int slot) {
  Slot& entry = slots_[slot];
  if (entry.transient) {
    transient_.erase(std::ranges::find(transient_, slot));
  } else {
    Layer& layer = LayerOf(entry.record);
    slots_[layer.kept.back().slot].position = entry.position;
    layer.kept[entry.position] = layer.kept.back();
    layer.kept.pop_back();
    layer.as_of_visit = kNever;
  }
  slot_of_[entry.record].store(kNoSlot, std::memory_order_relaxed);
  entry.record = kNoRecord;
}

void SlotTable::Keep(int transient_slot) {
  const RecordId record = slots_[transient_slot].record;
  if (slots_[transient_slot].holds > 0) --held_transient_;
  Unlink(transient_slot);
  Link(transient_slot, record, /*transient=*/false);
}

// Transient slots are overwritten before their layer comes round again, so they never hit. Without
// this, the many that a long prompt needed would be lost to decoding for good.
void SlotTable::KeepSpareTransient() {
  if (policy_.total_visits() < period_end_) return;
  while (std::ssize(transient_) > max_held_transient_) Keep(OldestTransient());
  max_held_transient_ = held_transient_;
  period_end_ = policy_.total_visits() + kTransientPeriodSteps * policy_.layers();
}

}  // namespace spillway
