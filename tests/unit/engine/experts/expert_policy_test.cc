#include "engine/experts/cache/expert_policy.h"

#include <gtest/gtest.h>

#include "engine/experts/cache/slot_table.h"
#include "tests/unit/engine/experts/toy_experts.h"

namespace spillway {
namespace {

// A table that starts with the first quarter of each layer, and fetches every miss.
class QuarterCache {
 public:
  static constexpr int kLayers = 16;

  explicit QuarterCache(int experts)
      : experts_(experts), policy_(kLayers, experts), table_(policy_, kLayers * experts, 1) {
    table_.Resize(kLayers * experts / 4);
    for (RecordId record = 0; record < kLayers * experts; ++record) {
      if (record % experts < experts / 4) table_.Release(table_.Claim(record, true));
    }
  }

  // The share of needed records that were there. Up to `in_flight` misses hold slots at once.
  double Run(ToyRouter& router, int steps, int rows, bool may_keep = true, int in_flight = 1) {
    hits_ = needs_ = 0;
    for (int visit = 0; visit < steps * kLayers; ++visit) {
      const int layer = visit % kLayers;
      const std::vector<int> counts = router.Count(layer, rows);
      policy_.Observe(layer, counts, rows);
      Fetch(HoldHits(layer, counts), may_keep, in_flight);
    }
    return hits_ / needs_;
  }

  [[nodiscard]] const SlotTable& table() const { return table_; }

 private:
  std::vector<RecordId> HoldHits(int layer, const std::vector<int>& counts) {
    std::vector<RecordId> misses;
    for (int expert = 0; expert < experts_; ++expert) {
      if (counts[expert] == 0) continue;
      ++needs_;
      const int slot = table_.Find(layer * experts_ + expert);
      if (slot == kNoSlot) {
        misses.push_back(layer * experts_ + expert);
        continue;
      }
      ++hits_;
      table_.Hold(slot);
      table_.NoteHit(slot);
      held_.push_back(slot);
    }
    return misses;
  }

  void Fetch(const std::vector<RecordId>& misses, bool may_keep, int in_flight) {
    for (int index = 0; index < std::ssize(misses); ++index) {
      held_.push_back(table_.Claim(misses[index], may_keep));
      if ((index + 1) % in_flight == 0) ReleaseAll();
    }
    ReleaseAll();
  }

  void ReleaseAll() {
    for (const int slot : std::exchange(held_, {})) table_.Release(slot);
  }

  int experts_;
  ExpertPolicy policy_;
  SlotTable table_;
  std::vector<int> held_;
  double hits_ = 0;
  double needs_ = 0;
};

TEST(ExpertPolicy, UniformRoutingCausesNoChurn) {
  for (const auto& [experts, top_k] : {std::pair(8, 2), std::pair(64, 4)}) {
    for (const int rows : {1, 4, 16}) {
      SCOPED_TRACE(fmt::format("{} experts, {} rows", experts, rows));
      ToyRouter router(QuarterCache::kLayers, experts, top_k, /*skew=*/0, rows);
      QuarterCache cache(experts);
      cache.Run(router, 40, rows);
      const uint64_t evictions = cache.table().evictions();
      // One slot is for transient records, and a point is about three deviations of the sample.
      const double static_share = (cache.table().size() - 1.0) / (4 * cache.table().size());
      EXPECT_GT(cache.Run(router, 600 / rows + 50, rows), static_share - 0.01);
      EXPECT_LT(cache.table().evictions() - evictions, 20);
    }
  }
}

TEST(ExpertPolicy, LearnsSkewedRoutingAndFollowsAChange) {
  QuarterCache cache(64);
  ToyRouter uniform(QuarterCache::kLayers, 64, 4, 0, 0);
  cache.Run(uniform, 200, 1);
  for (const int seed : {1, 2}) {
    ToyRouter router(QuarterCache::kLayers, 64, 4, 1.2, seed);
    cache.Run(router, 60, 1);
    // A cache of the least recently used quarter of each layer hits 80% at this skew.
    EXPECT_GT(cache.Run(router, 100, 1), 0.8);
  }
}

TEST(ExpertPolicy, PrefillLeavesWhatDecodingUses) {
  QuarterCache cache(64);
  ToyRouter decoding(QuarterCache::kLayers, 64, 4, 1.2, 1);
  cache.Run(decoding, 100, 1);
  const double before = cache.Run(decoding, 50, 1);
  ToyRouter prompt(QuarterCache::kLayers, 64, 4, 0.5, 2);
  cache.Run(prompt, 3, 1000, /*may_keep=*/false, /*in_flight=*/8);
  EXPECT_GT(cache.Run(decoding, 4, 1), before - 0.06);
}

TEST(ExpertPolicy, APromptsTransientSlotsReturnToTheCache) {
  QuarterCache cache(64);
  ToyRouter router(QuarterCache::kLayers, 64, 4, 0, 1);
  cache.Run(router, 40, 16);
  cache.Run(router, 1, 200, /*may_keep=*/false, /*in_flight=*/48);
  cache.Run(router, 10, 16);
  EXPECT_GT(cache.Run(router, 50, 16), 0.24);
}

TEST(ExpertPolicy, AStepWeighsTheSameWithAnyNumberOfRows) {
  ExpertPolicy few(1, 3);
  ExpertPolicy many(1, 3);
  few.Observe(0, std::vector{2, 1, 0}, 3);
  many.Observe(0, std::vector{2000, 1000, 0}, 3000);
  many.Observe(0, std::vector{0, 0, 0}, 0);
  for (int expert = 0; expert < 3; ++expert) EXPECT_FLOAT_EQ(few.Score(expert), many.Score(expert));
  EXPECT_TRUE(few.ShouldReplace(2, 0));
  EXPECT_FALSE(few.ShouldReplace(0, 2));
  EXPECT_FALSE(few.ShouldReplace(1, 1));
}

}  // namespace
}  // namespace spillway
