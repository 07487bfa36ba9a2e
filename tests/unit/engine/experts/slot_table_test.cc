#include "engine/experts/cache/slot_table.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>

#include "tests/unit/engine/experts/toy_experts.h"

namespace spillway {
namespace {

// Does random things to a table, and checks each answer against a plain list of slots.
class TableWalk {
 public:
  explicit TableWalk(int seed)
      : random_(seed),
        layers_(1 + random_.Below(4)),
        experts_(2 + random_.Below(10)),
        slices_(1 + random_.Below(3)),
        records_(layers_ * experts_ * slices_),
        router_(layers_, experts_, 2, seed % 3, seed),
        policy_(layers_, experts_),
        table_(policy_, records_, slices_) {}

  void Step() {
    const int action = random_.Below(100);
    if (action < 2) return Resize();
    if (action < 15) {
      const int layer = random_.Below(layers_);
      const int rows = 1 + random_.Below(4);
      return policy_.Observe(layer, router_.Count(layer, rows), rows);
    }
    if (action < 60) return ReleaseOne();
    const RecordId record = random_.Below(records_);
    const int slot = table_.Find(record);
    if (slot == kNoSlot) return Claim(record, /*may_keep=*/random_.Below(4) > 0);
    if (action < 62 && !IsHeld(slot)) {
      table_.Forget(slot);
      content_[slot] = kEmpty;
      return;
    }
    table_.Hold(slot);
    table_.NoteHit(slot);
    holds_.push_back(slot);
  }

  void Compare() const {
    ASSERT_EQ(table_.size(), std::ssize(content_));
    int unheld = 0;
    for (int slot = 0; slot < table_.size(); ++slot) unheld += IsHeld(slot) ? 0 : 1;
    ASSERT_EQ(table_.unheld(), unheld);
    for (RecordId record = 0; record < records_; ++record) {
      const auto found = std::ranges::find(content_, record);
      ASSERT_EQ(table_.Find(record), found == content_.end() ? kNoSlot : found - content_.begin());
    }
  }

 private:
  static constexpr RecordId kEmpty = -1;

  [[nodiscard]] bool IsHeld(int slot) const { return std::ranges::count(holds_, slot) > 0; }
  [[nodiscard]] float Score(RecordId record) const { return policy_.Score(record / slices_); }

  void ReleaseOne() {
    if (holds_.empty()) return;
    std::swap(holds_.back(), holds_[random_.Below(holds_.size())]);
    table_.Release(holds_.back());
    holds_.pop_back();
  }

  void Claim(RecordId record, bool may_keep) {
    if (table_.unheld() == 0) return;
    const bool had_empty = std::ranges::count(content_, kEmpty) > 0;
    ASSERT_TRUE(!had_empty || table_.WouldKeep(record));
    const bool keeps = may_keep && table_.WouldKeep(record);
    const int slot = table_.Claim(record, may_keep);
    ASSERT_FALSE(IsHeld(slot));
    ASSERT_EQ(content_[slot] == kEmpty, had_empty);
    ASSERT_TRUE(had_empty || !keeps || Score(content_[slot]) < Score(record));
    content_[slot] = record;
    holds_.push_back(slot);
  }

  void Resize() {
    while (!holds_.empty()) ReleaseOne();
    const int slots = random_.Below(2) == 0 ? random_.Below(3) : random_.Below(records_);
    const std::vector<RecordId> before = content_;
    for (const auto [from, to] : table_.Resize(slots)) {
      ASSERT_TRUE(from >= slots && to < slots);
      content_[to] = content_[from];
    }
    content_.resize(slots, kEmpty);
    for (const RecordId record : before) {
      if (record == kEmpty || table_.Find(record) != kNoSlot) continue;
      for (const RecordId stayed : content_) {
        ASSERT_TRUE(stayed != kEmpty && Score(stayed) >= Score(record));
      }
    }
  }

  Random random_;
  int layers_;
  int experts_;
  int slices_;
  int records_;
  ToyRouter router_;
  ExpertPolicy policy_;
  SlotTable table_;
  std::vector<RecordId> content_;
  std::vector<int> holds_;
};

TEST(SlotTable, AgreesWithAPlainListOfSlots) {
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    TableWalk walk(seed);
    for (int step = 0; step < 1000 && !HasFailure(); ++step) {
      walk.Step();
      walk.Compare();
    }
  }
}

TEST(SlotTable, EvictsTheColdestUnheldRecordOfAnyLayer) {
  constexpr int kLayers = 5;
  constexpr int kExperts = 16;
  Random random(1);
  ToyRouter router(kLayers, kExperts, 2, 1, 1);
  ExpertPolicy policy(kLayers, kExperts);
  SlotTable table(policy, kLayers * kExperts, 1);
  table.Resize(20);
  std::vector<RecordId> content(20);
  for (RecordId record = 0; record < 20; ++record) {
    table.Release(table.Claim(record, true));
    content[table.Find(record)] = record;
  }
  for (int step = 0; step < 3000; ++step) {
    const int layer = step % kLayers;
    policy.Observe(layer, router.Count(layer, 1), 1);
    const RecordId record = layer * kExperts + random.Below(kExperts);
    if (table.Find(record) != kNoSlot || !table.WouldKeep(record)) continue;
    const int held = random.Below(20);
    table.Hold(held);
    if (table.WouldKeep(record)) {
      const int slot = table.Claim(record, true);
      ASSERT_NE(slot, held);
      for (int other = 0; other < 20; ++other) {
        ASSERT_TRUE(other == held || policy.Score(content[slot]) <= policy.Score(content[other]));
      }
      content[slot] = record;
      table.Release(slot);
    }
    table.Release(held);
  }
  EXPECT_GT(table.evictions(), 50);
}

TEST(SlotTable, KeepsATransientRecordThatProvesHot) {
  ExpertPolicy policy(1, 8);
  SlotTable table(policy, 8, 1);
  table.Resize(3);
  for (const RecordId record : {0, 1, 2, 3}) table.Release(table.Claim(record, false));
  table.Release(table.Claim(4, false));
  EXPECT_EQ(table.Find(3), kNoSlot);
  for (int step = 0; step < 2; ++step) policy.Observe(0, std::vector{0, 0, 0, 0, 1, 0, 0, 0}, 1);
  table.NoteHit(table.Find(4));
  for (const RecordId record : {5, 6, 7}) table.Release(table.Claim(record, false));
  EXPECT_NE(table.Find(4), kNoSlot);
}

}  // namespace
}  // namespace spillway
