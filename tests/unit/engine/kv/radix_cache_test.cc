#include "engine/kv/radix_cache.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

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

// A cache over memory that sometimes fails to map. Its pages straddle extents.
struct FlakyCache {
  static constexpr KvShape kShape = {.layers = 3, .heads = {1, 1, 2}};

  FlakyCache(size_t extents, int slots, size_t max_evictable_pages)
      : budget(extents * kExtent),
        region(std::make_unique<FlakyRange>(budget.limit(), 5), kExtent, budget, Pool::kKv),
        kv(region, kShape, slots),
        cache(kv, *device, max_evictable_pages * kShape.page_bytes()) {}

  std::unique_ptr<Device> device = OpenReferenceDevice();
  Budget budget;
  Region region;
  KvCache kv;
  RadixCache cache;
};

TEST(RadixCacheTest, PagesKeepTheirContentsThroughGrowthReleaseAndCompaction) {
  constexpr int kSlots = 6;
  FlakyCache flaky(20, kSlots, 0);
  KvCache& kv = flaky.kv;
  RadixCache& cache = flaky.cache;
  const auto bytes_of = [&](int32_t page) {
    return std::span(kv.paged().pool().at(page), kv.shape().page_bytes());
  };
  std::vector<std::vector<std::byte>> fills(kSlots);
  std::mt19937 random(2);
  for (int turn = 0; turn < 3000; ++turn) {
    const int slot = static_cast<int>(random() % kSlots);
    const int tokens = static_cast<int>(random() % (20 * size_t{kPageTokens}));
    if (random() % 4 == 0) {
      cache.Release(slot);
      fills[slot].clear();
    } else if (random() % 5 == 0) {
      ASSERT_TRUE(cache.Compact().ok());
      ASSERT_LT(flaky.region.size(), kv.paged().pool().used() * kv.shape().page_bytes() + kExtent);
    } else if (cache.Reserve(kv.MissingPages(slot, tokens), 0)) {
      kv.Extend(slot, tokens);
      ASSERT_GE(std::ssize(kv.pages(slot)) * kPageTokens, tokens);
      for (const int32_t page : kv.pages(slot).subspan(fills[slot].size())) {
        std::ranges::fill(bytes_of(page),
                          fills[slot].emplace_back(static_cast<std::byte>(random() % 255)));
      }
    }
    size_t pages = 0;
    for (int owner = 0; owner < kSlots; ++owner) {
      ASSERT_EQ(kv.pages(owner).size(), fills[owner].size());
      for (size_t i = 0; i < fills[owner].size(); ++i, ++pages) {
        const std::span<std::byte> bytes = bytes_of(kv.pages(owner)[i]);
        ASSERT_EQ(bytes.front(), fills[owner][i]);
        ASSERT_EQ(bytes.back(), fills[owner][i]);
      }
    }
    ASSERT_EQ(kv.paged().pool().used(), pages);
  }
}

TEST(RadixCacheTest, AMatchedPageIsAlwaysThatOfItsPrefix) {
  constexpr int kSlots = 5;
  constexpr size_t kMaxEvictablePages = 25;
  FlakyCache flaky(16, kSlots, kMaxEvictablePages);
  KvCache& kv = flaky.kv;
  RadixCache& cache = flaky.cache;
  const auto checksum_in = [&](int32_t page) -> uint64_t& {
    return *reinterpret_cast<uint64_t*>(kv.paged().pool().at(page));
  };
  std::vector<std::vector<int32_t>> sequences(kSlots);
  const auto up_to_page = [&](int slot, size_t page) {
    return std::span(sequences[slot]).first((page + 1) * kPageTokens);
  };
  std::mt19937 random(3);
  int matched = 0;
  for (int turn = 0; turn < 6000; ++turn) {
    const int slot = static_cast<int>(random() % kSlots);
    std::vector<int32_t>& tokens = sequences[slot];
    const size_t held = kv.pages(slot).size();
    if (random() % 4 == 0) {
      cache.Release(slot);
      // Pages differ in their last token only, and there are few kinds.
      tokens.assign((1 + random() % 14) * kPageTokens, 0);
      for (size_t i = kPageTokens - 1; i < tokens.size(); i += kPageTokens)
        tokens[i] = random() % 4 / 3;
      const int shared = cache.SharedTokens(tokens, "");
      const size_t live = cache.counts().live_pages;
      const int found = random() % 4 == 0 ? shared : cache.MatchPrefix(slot, tokens, "");
      ASSERT_EQ((cache.counts().live_pages - live) * kPageTokens, found - shared);
      matched += found - shared;
    } else if (random() % 8 == 0) {
      cache.Evict(random() % 3);
      ASSERT_TRUE(cache.Compact().ok());
    } else if (random() % 2 == 0) {
      cache.InsertPrefix(slot, std::span(tokens).first(random() % (held * kPageTokens + 1)));
    } else if (const size_t more = std::min<size_t>(3, tokens.size() / kPageTokens - held);
               cache.Reserve(more, 0)) {
      kv.Extend(slot, static_cast<int>(held + more) * kPageTokens);
      for (size_t i = held; i < held + more; ++i)
        checksum_in(kv.pages(slot)[i]) = ChecksumOf(up_to_page(slot, i));
    } else {
      ASSERT_EQ(cache.counts().evictable_pages, 0U);
    }
    std::set<int32_t> live;
    for (int owner = 0; owner < kSlots; ++owner) {
      for (size_t i = 0; const int32_t page : kv.pages(owner)) {
        ASSERT_EQ(checksum_in(page), ChecksumOf(up_to_page(owner, i++)));
        live.insert(page);
      }
    }
    ASSERT_EQ(cache.counts().live_pages, live.size());
    ASSERT_EQ(kv.paged().pool().used(), live.size() + cache.counts().evictable_pages);
    ASSERT_LE(cache.counts().evictable_pages, kMaxEvictablePages);
  }
  EXPECT_GT(matched, 5000);
}

TEST(RadixCacheTest, PrefixesAreEvictedLeastRecentlyUsedFirstAndFromTheirEnd) {
  const KvShape shape = {.layers = 1, .heads = {1, 1, 2}};
  Budget budget(1 << 20);
  const std::unique_ptr<Device> device = OpenReferenceDevice();
  Region region(device->ReserveAddresses(budget.limit()).value(), device->info().granule, budget,
                Pool::kKv);
  KvCache kv(region, shape, 1);
  RadixCache cache(kv, *device, 7 * shape.page_bytes());
  const auto use = [&](int32_t token) {
    const std::vector<int32_t> tokens(size_t{3} * kPageTokens, token);
    const int found = cache.MatchPrefix(0, tokens, "") / kPageTokens;
    EXPECT_TRUE(cache.Reserve(3, 0));
    kv.Extend(0, 3 * kPageTokens);
    cache.InsertPrefix(0, tokens);
    cache.Release(0);
    return found;
  };
  const std::vector<int> found = {use(1), use(2), use(1), use(3), use(1), use(2)};
  EXPECT_EQ(found, std::vector({0, 0, 3, 0, 3, 1}));
}

}  // namespace
}  // namespace spillway
