#include "engine/experts/cache/slot_pools.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "engine/formats/block_types.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

// Qwen3-30B's experts, with up to `types` block types for each of gate and down.
ExpertLayout RandomMixedLayout(int types, Random& random) {
  std::vector<TileEncoding> encodings(types);
  for (TileEncoding& encoding : encodings) {
    encoding = TileEncodingOf(kBlockTypes.at(random.Below(kBlockTypes.size())).encoding);
  }
  ExpertLayout layout = {.experts = 1 + random.Below(40)};
  for (int layers = 1 + random.Below(48); layers > 0; --layers) {
    layout.formats.push_back(
        {2048, 768, 1, encodings[random.Below(types)], encodings[random.Below(types)]});
  }
  return layout;
}

TEST(SlotPoolsTest, EveryRunOfSlotsServesAllLayersAlikeAndWastesLittle) {
  Random random(1);
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    const ExpertLayout layout = RandomMixedLayout(1 + trial % 5, random);
    const SlotPools pools(layout, 2, SIZE_MAX);
    ASSERT_EQ(pools.slots(), layout.records());
    EXPECT_LE(pools.OffsetOf(pools.slots()), layout.total_bytes() / 50 * 51 + 50);

    std::vector<int> records(pools.pools());
    std::vector<int> owners(pools.slots());
    for (RecordId record = 0; record < layout.records(); ++record) {
      const int pool = pools.PoolOf(layout.LayerOf(record));
      const int slot = pools.SlotOf(pool, records[pool]++);
      ASSERT_GE(pools.BytesOf(slot), layout.BytesOf(record));
      ASSERT_EQ(owners[slot]++, 0);
    }
    const int slots = pools.SlotsIn(pools.OffsetOf(pools.slots()) / 100 * random.Below(101));
    for (int pool = 0; pool < pools.pools(); ++pool) {
      EXPECT_EQ(pools.CountAmong(pool, pools.min_slots()), std::min(2, records[pool]));
      const double share = static_cast<double>(slots) * records[pool] / layout.records();
      EXPECT_NEAR(pools.CountAmong(pool, slots), share, 2 * pools.pools());
    }
  }
}

TEST(SlotPoolsTest, FillsItsCapAndGivesEveryLayerItsMinimum) {
  Random random(2);
  for (int trial = 0; trial < 100; ++trial) {
    SCOPED_TRACE(trial);
    const ExpertLayout layout = RandomMixedLayout(1 + trial % 4, random);
    const size_t largest = layout.max_record_bytes();
    const size_t cap = largest / 4 * random.Below(60);
    const SlotPools pools(layout, 2, cap);
    const size_t bytes = pools.OffsetOf(pools.slots());
    EXPECT_LE(bytes, cap);
    EXPECT_TRUE(pools.slots() == layout.records() || bytes + largest > cap);
    for (int layer = 0; layer < layout.layers(); ++layer) {
      EXPECT_GE(pools.CountAmong(pools.PoolOf(layer), pools.min_slots()),
                std::min({2, layout.experts, static_cast<int>(cap / largest)}));
    }
  }
}

TEST(RecordSizeTest, RealExpertsTakeAtMostFivePercentMoreThanInTheirFiles) {
  // With the bytes that a file has for 256 weights.
  for (const auto& [encoding, bytes] : {std::pair(BlockTypeNamed("Q2_K"), 84),
                                        {BlockTypeNamed("Q4_K"), 144},
                                        {BlockTypeNamed("Q6_K"), 210},
                                        {BlockTypeNamed("Q8_0"), 272},
                                        {BlockTypeNamed("IQ1_S"), 50},
                                        {BlockTypeNamed("IQ1_M"), 56},
                                        {BlockTypeNamed("IQ2_XXS"), 66},
                                        {BlockTypeNamed("NVFP4"), 144},
                                        {BlockTypeNamed("FP8"), 256}}) {
    const TileEncoding tiles = TileEncodingOf(encoding);
    for (const auto& [hidden, width] : {std::pair(1024, 512), {1536, 512}, {2048, 768}}) {
      const ExpertFormat format = {hidden, width, 1, tiles, tiles};
      EXPECT_LE(static_cast<double>(format.record_bytes()),
                1.05 * 3 * hidden * width / 256 * bytes);
    }
  }
}

}  // namespace
}  // namespace spillway
