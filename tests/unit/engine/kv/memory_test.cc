#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "engine/kv/kv_cache.h"
#include "kernels/reference/reference_device.h"
#include "tests/unit/engine/kv/flaky_range.h"

namespace spillway {
namespace {

TEST(RegionTest, TheBudgetMatchesWhatIsMappedThroughAnyFailure) {
  Budget budget(40 * kExtent + 100);
  std::vector<std::unique_ptr<Region>> regions;
  std::vector<const FlakyRange*> ranges;
  const std::array pools = {Pool::kKv, Pool::kScratch};
  for (const Pool pool : pools) {
    auto range = std::make_unique<FlakyRange>(budget.limit(), ranges.size());
    ranges.push_back(range.get());
    regions.push_back(std::make_unique<Region>(std::move(range), kExtent, budget, pool));
  }
  std::mt19937 random(1);
  std::array<int, 2> outcomes = {};
  for (int turn = 0; turn < 5000; ++turn) {
    const size_t which = random() % 2;
    Region& region = *regions[which];
    const size_t bytes = random() % (45 * kExtent);
    const size_t before = region.size();
    if (random() % 2 == 0) {
      region.ShrinkTo(bytes);
      ASSERT_GE(region.size(), std::min(before, bytes));
      ASSERT_LT(region.size(), bytes + kExtent);
    } else {
      const bool grew = region.GrowTo(bytes);
      ++outcomes[grew ? 1 : 0];
      ASSERT_TRUE(grew ? region.size() >= bytes : region.size() == before);
    }
    ASSERT_EQ(budget.held(pools[which]), ranges[which]->mapped_bytes());
    ASSERT_LE(ranges[0]->mapped_bytes() + ranges[1]->mapped_bytes(), budget.limit());
  }
  EXPECT_GT(std::ranges::min(outcomes), 100);
}

TEST(KvCacheTest, PagesKeepTheirContentsThroughGrowthReleaseAndCompaction) {
  constexpr int kSlots = 6;
  const KvShape shape = {.layers = 3, .heads = {1, 1, 2}};  // pages straddle extents
  const std::unique_ptr<Device> device = OpenReferenceDevice();
  Budget budget(20 * kExtent);
  Region region(std::make_unique<FlakyRange>(budget.limit(), 5), kExtent, budget, Pool::kKv);
  KvCache cache(region, shape, kSlots);
  const auto bytes_of = [&](int32_t page) {
    return std::span(region.base() + page * shape.page_bytes(), shape.page_bytes());
  };
  std::vector<std::vector<std::byte>> marks(kSlots);
  std::mt19937 random(2);
  for (int turn = 0; turn < 3000; ++turn) {
    const int slot = static_cast<int>(random() % kSlots);
    const int tokens = static_cast<int>(random() % (20 * size_t{kPageTokens}));
    if (random() % 4 == 0) {
      cache.Release(slot);
      marks[slot].clear();
    } else if (random() % 5 == 0) {
      ASSERT_TRUE(cache.Compact(*device, 0).ok());
      ASSERT_LT(region.size(), cache.used_pages() * shape.page_bytes() + kExtent);
    } else if (cache.Reserve(cache.MissingPages(slot, tokens))) {
      cache.Extend(slot, tokens);
      ASSERT_GE(std::ssize(cache.pages(slot)) * kPageTokens, tokens);
      for (const int32_t page : cache.pages(slot).subspan(marks[slot].size())) {
        std::ranges::fill(bytes_of(page),
                          marks[slot].emplace_back(static_cast<std::byte>(random() % 255)));
      }
    }
    size_t pages = 0;
    for (int owner = 0; owner < kSlots; ++owner) {
      ASSERT_EQ(cache.pages(owner).size(), marks[owner].size());
      for (size_t i = 0; i < marks[owner].size(); ++i, ++pages) {
        const std::span<std::byte> bytes = bytes_of(cache.pages(owner)[i]);
        ASSERT_EQ(bytes.front(), marks[owner][i]);
        ASSERT_EQ(bytes.back(), marks[owner][i]);
      }
    }
    ASSERT_EQ(cache.used_pages(), pages);
  }
}

TEST(KvCacheTest, ARecalledPageIsAlwaysThatOfItsPrefix) {
  constexpr int kSlots = 5;
  constexpr size_t kMostIdlePages = 25;
  const KvShape shape = {.layers = 3, .heads = {1, 1, 2}};
  const std::unique_ptr<Device> device = OpenReferenceDevice();
  Budget budget(16 * kExtent);
  Region region(std::make_unique<FlakyRange>(budget.limit(), 5), kExtent, budget, Pool::kKv);
  KvCache cache(region, shape, kSlots);
  cache.LimitPrefixes(kMostIdlePages * shape.page_bytes());
  const auto mark_in = [&](int32_t page) -> uint64_t& {
    return *reinterpret_cast<uint64_t*>(region.base() + page * shape.page_bytes());
  };
  std::vector<std::vector<int32_t>> sequences(kSlots);
  const auto up_to_page = [&](int slot, size_t page) {
    return std::span(sequences[slot]).first((page + 1) * kPageTokens);
  };
  std::mt19937 random(3);
  int recalled = 0;
  for (int turn = 0; turn < 6000; ++turn) {
    const int slot = static_cast<int>(random() % kSlots);
    std::vector<int32_t>& tokens = sequences[slot];
    const size_t held = cache.pages(slot).size();
    if (random() % 4 == 0) {
      cache.Release(slot);
      // Pages differ in their last token only, and there are few kinds.
      tokens.assign((1 + random() % 14) * kPageTokens, 0);
      for (size_t i = kPageTokens - 1; i < tokens.size(); i += kPageTokens)
        tokens[i] = random() % 4 / 3;
      const int shared = cache.SharedTokens(tokens, "");
      const size_t live = cache.live_pages();
      const int found = random() % 4 == 0 ? shared : cache.Recall(slot, tokens, "");
      ASSERT_EQ((cache.live_pages() - live) * kPageTokens, found - shared);
      recalled += found - shared;
    } else if (random() % 8 == 0) {
      cache.DropPrefixes(random() % 3);
      ASSERT_TRUE(cache.Compact(*device, 0).ok());
    } else if (random() % 2 == 0) {
      cache.Remember(slot, std::span(tokens).first(random() % (held * kPageTokens + 1)));
    } else if (const size_t more = std::min<size_t>(3, tokens.size() / kPageTokens - held);
               cache.Reserve(more)) {
      cache.Extend(slot, static_cast<int>(held + more) * kPageTokens);
      for (size_t i = held; i < held + more; ++i)
        mark_in(cache.pages(slot)[i]) = MarkOf(up_to_page(slot, i));
    } else {
      ASSERT_EQ(cache.idle_pages(), 0U);
    }
    std::set<int32_t> live;
    for (int owner = 0; owner < kSlots; ++owner) {
      for (size_t i = 0; const int32_t page : cache.pages(owner)) {
        ASSERT_EQ(mark_in(page), MarkOf(up_to_page(owner, i++)));
        live.insert(page);
      }
    }
    ASSERT_EQ(cache.live_pages(), live.size());
    ASSERT_EQ(cache.used_pages(), live.size() + cache.idle_pages());
    ASSERT_LE(cache.idle_pages(), kMostIdlePages);
  }
  EXPECT_GT(recalled, 5000);
}

TEST(KvCacheTest, PrefixesGoLeastRecentlyUsedFirstAndFromTheirEnd) {
  const KvShape shape = {.layers = 1, .heads = {1, 1, 2}};
  Budget budget(1 << 20);
  const std::unique_ptr<Device> device = OpenReferenceDevice();
  Region region(device->ReserveAddresses(budget.limit()).value(), device->info().granule, budget,
                Pool::kKv);
  KvCache cache(region, shape, 1);
  cache.LimitPrefixes(7 * shape.page_bytes());
  const auto use = [&](int32_t token) {
    const std::vector<int32_t> tokens(size_t{3} * kPageTokens, token);
    const int found = cache.Recall(0, tokens, "") / kPageTokens;
    EXPECT_TRUE(cache.Reserve(3));
    cache.Extend(0, 3 * kPageTokens);
    cache.Remember(0, tokens);
    cache.Release(0);
    return found;
  };
  const std::vector<int> found = {use(1), use(2), use(1), use(3), use(1), use(2)};
  EXPECT_EQ(found, std::vector({0, 0, 3, 0, 3, 1}));
}

}  // namespace
}  // namespace spillway
