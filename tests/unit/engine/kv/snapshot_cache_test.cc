#include "engine/kv/snapshot_cache.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "kernels/reference/reference_device.h"
#include "tests/unit/engine/kv/flaky_range.h"

namespace spillway {
namespace {

// A cache whose pages and states hold a checksum of the tokens that they stand for.
class CheckedCache {
 public:
  static constexpr int kSlots = 4;
  static constexpr KvShape kShape = {
      .layers = 3, .heads = {1, 1, 2}, .state_layers = 2, .state_layer_bytes = 328};

  CheckedCache(size_t extents, size_t max_evictable_bytes)
      : budget_(extents * kExtent),
        pages_(std::make_unique<FlakyRange>(budget_.limit(), 1), kExtent, budget_, Pool::kKv),
        states_(std::make_unique<FlakyRange>(budget_.limit(), 2), kExtent, budget_, Pool::kStates),
        kv_(pages_, kShape, kSlots, &states_),
        cache_(kv_, *device_, max_evictable_bytes, [this] { Compact(); }) {}

  [[nodiscard]] SnapshotCache& cache() { return cache_; }
  [[nodiscard]] size_t held_bytes() const { return pages_.size() + states_.size(); }
  [[nodiscard]] std::span<const int32_t> fed(int slot) const { return fed_[slot]; }

  int Match(int slot, std::span<const int32_t> tokens) {
    const int found = cache_.MatchPrefix(slot, tokens, "");
    fed_[slot].assign(tokens.begin(), tokens.begin() + found);
    return found;
  }

  // Returns false if there is no room.
  bool Feed(int slot, std::span<const int32_t> tokens) {
    const int before = static_cast<int>(fed_[slot].size());
    const int after = static_cast<int>(tokens.size());
    if (!cache_.Reserve(kv_.MissingPages(slot, after), kv_.MissingStates(slot))) return false;
    kv_.states()->Advance(slot, before, after);
    kv_.Extend(slot, after);
    fed_[slot].assign(tokens.begin(), tokens.end());
    for (size_t page = before / kPageTokens; page < kv_.pages(slot).size(); ++page) {
      PageChecksum(slot, page) = ChecksumOf(UpToPage(slot, page));
    }
    StateChecksum(slot) = ChecksumOf(tokens);
    cache_.InsertPrefix(slot, tokens);
    return true;
  }

  void End(int slot, bool snapshot) {
    if (snapshot && !fed_[slot].empty()) cache_.MoveToSnapshot(slot, fed_[slot]);
    cache_.Release(slot);
    fed_[slot].clear();
  }

  void Compact() { ASSERT_TRUE(cache_.Compact().ok()); }

  void ExpectChecksumsAndCounts() {
    std::set<int32_t> pages;
    std::set<int32_t> states;
    for (int slot = 0; slot < kSlots; ++slot) {
      ASSERT_EQ(kv_.pages(slot).size(), CeilDiv(fed_[slot].size(), kPageTokens));
      for (size_t page = 0; page < kv_.pages(slot).size(); ++page) {
        ASSERT_EQ(PageChecksum(slot, page), ChecksumOf(UpToPage(slot, page)));
        pages.insert(kv_.pages(slot)[page]);
      }
      if (fed_[slot].empty()) continue;
      ASSERT_EQ(StateChecksum(slot), ChecksumOf(fed_[slot]));
      ASSERT_TRUE(states.insert(kv_.state(slot)).second);
    }
    ASSERT_EQ(cache_.counts().live_pages, pages.size());
    ASSERT_EQ(cache_.counts().live_states, states.size());
    ASSERT_EQ(kv_.paged().pool().used(), pages.size() + cache_.counts().evictable_pages);
  }

 private:
  [[nodiscard]] std::span<const int32_t> UpToPage(int slot, size_t page) const {
    return fed(slot).first(std::min(fed_[slot].size(), (page + 1) * kPageTokens));
  }
  uint64_t& PageChecksum(int slot, size_t page) {
    return *reinterpret_cast<uint64_t*>(pages_.base() +
                                        kv_.pages(slot)[page] * kShape.page_bytes());
  }
  // It lies in the last layer, so that a short copy would show.
  uint64_t& StateChecksum(int slot) {
    const StateLayer layer = kv_.state_layer(kShape.state_layers - 1);
    return *reinterpret_cast<uint64_t*>(layer.base + kv_.state(slot) * layer.stride);
  }

  std::unique_ptr<Device> device_ = OpenReferenceDevice();
  Budget budget_;
  Region pages_;
  Region states_;
  KvCache kv_;
  SnapshotCache cache_;
  std::array<std::vector<int32_t>, kSlots> fed_;
};

// Most tokens are alike, so that sequences share much, and diverge in the middle of pages too.
std::vector<int32_t> SimilarTokens(std::mt19937& random) {
  std::vector<int32_t> tokens(size_t{8} * kPageTokens);
  for (size_t i = kPageTokens / 2; i < tokens.size(); i += kPageTokens)
    tokens[i] = random() % 6 / 5;
  return tokens;
}

TEST(SnapshotCacheTest, AMatchedStateAndItsPagesAreAlwaysThoseOfTheirTokens) {
  int matched_in_a_page = 0;
  int refused = 0;
  for (unsigned seed = 0; seed < 12 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const size_t max_evictable_bytes = (1 + random() % 12) * kExtent;
    CheckedCache checked(7 + random() % 20, max_evictable_bytes);
    SnapshotCache& cache = checked.cache();
    std::array<std::vector<int32_t>, CheckedCache::kSlots> wanted;
    for (int turn = 0; turn < 1500 && !HasFailure(); ++turn) {
      const int slot = static_cast<int>(random() % CheckedCache::kSlots);
      const size_t fed = checked.fed(slot).size();
      if (fed == wanted[slot].size() || random() % 5 == 0) {
        checked.End(slot, /*snapshot=*/random() % 3 > 0);
        wanted[slot] = SimilarTokens(random);
        matched_in_a_page += checked.Match(slot, wanted[slot]) % kPageTokens != 0;
      } else if (random() % 10 == 0) {
        checked.Compact();
      } else if (fed > 0 && fed % kPageTokens == 0 && random() % 2 == 0) {
        cache.CopyToSnapshot(slot, checked.fed(slot));
      } else {
        const size_t end =
            random() % 2 == 0 ? RoundUp<size_t>(fed + 1, kPageTokens) : fed + 1 + random() % 20;
        const bool found_room =
            checked.Feed(slot, std::span(wanted[slot]).first(std::min(end, wanted[slot].size())));
        if (!found_room && cache.size() > 0) cache.EvictSnapshot();
        refused += !found_room;
      }
      checked.ExpectChecksumsAndCounts();
      ASSERT_LE(cache.evictable_bytes(), max_evictable_bytes);
    }
    for (int slot = 0; slot < CheckedCache::kSlots; ++slot) checked.End(slot, false);
    while (cache.size() > 0) cache.EvictSnapshot();
    checked.Compact();
    EXPECT_EQ(checked.held_bytes(), 0U);
  }
  EXPECT_GT(matched_in_a_page, 100);
  EXPECT_GT(refused, 100);
}

TEST(SnapshotCacheTest, SnapshotsAreEvictedLeastRecentlyUsedFirst) {
  constexpr KvShape kShape = CheckedCache::kShape;
  CheckedCache checked(40, 2 * (kShape.page_bytes() + kShape.state_bytes()));
  const auto use = [&](int32_t token) {
    const std::vector<int32_t> tokens(kPageTokens, token);
    const bool hit = checked.Match(0, tokens) > 0;
    for (bool fed = hit; !fed;) fed = checked.Feed(0, tokens);
    checked.End(0, /*snapshot=*/true);
    return hit;
  };
  const std::vector<bool> hits = {use(1), use(2), use(1), use(3), use(1), use(2)};
  EXPECT_EQ(hits, std::vector({false, false, true, false, true, false}));
}

}  // namespace
}  // namespace spillway
