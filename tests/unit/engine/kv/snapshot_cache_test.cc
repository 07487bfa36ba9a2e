#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "engine/kv/kv_cache.h"
#include "kernels/reference/reference_device.h"
#include "tests/unit/engine/kv/flaky_range.h"

namespace spillway {
namespace {

// A cache whose pages and states are marked with the tokens that they stand for.
class MarkedCache {
 public:
  static constexpr int kSlots = 4;
  static constexpr KvShape kShape = {
      .layers = 3, .heads = {1, 1, 2}, .state_layers = 2, .state_layer_bytes = 328};

  MarkedCache(size_t extents, size_t most_idle_bytes)
      : budget_(extents * kExtent),
        pages_(std::make_unique<FlakyRange>(budget_.limit(), 1), kExtent, budget_, Pool::kKv),
        states_(std::make_unique<FlakyRange>(budget_.limit(), 2), kExtent, budget_, Pool::kStates),
        cache_(pages_, kShape, kSlots, &states_) {
    cache_.LimitPrefixes(most_idle_bytes);
  }

  [[nodiscard]] KvCache& cache() { return cache_; }
  [[nodiscard]] size_t held_bytes() const { return pages_.size() + states_.size(); }
  [[nodiscard]] std::span<const int32_t> fed(int slot) const { return fed_[slot]; }

  int Resume(int slot, std::span<const int32_t> tokens) {
    const int found = cache_.Resume(slot, tokens, "", *device_, [this] { Compact(); });
    fed_[slot].assign(tokens.begin(), tokens.begin() + found);
    return found;
  }

  // False if there is no room.
  bool Feed(int slot, std::span<const int32_t> tokens) {
    const int before = static_cast<int>(fed_[slot].size());
    const int after = static_cast<int>(tokens.size());
    if (!cache_.Reserve(cache_.MissingPages(slot, after), cache_.MissingStates(slot))) return false;
    cache_.MoveState(slot, before, after);
    cache_.Extend(slot, after);
    fed_[slot].assign(tokens.begin(), tokens.end());
    for (size_t page = before / kPageTokens; page < cache_.pages(slot).size(); ++page) {
      PageMark(slot, page) = MarkOf(UpToPage(slot, page));
    }
    StateMark(slot) = MarkOf(tokens);
    cache_.Remember(slot, tokens);
    return true;
  }

  void Keep(int slot) {
    cache_.KeepState(slot, fed_[slot], *device_, [this] { Compact(); });
  }

  void End(int slot, bool leaves_state) {
    leaves_state && !fed_[slot].empty() ? cache_.LeaveState(slot, fed_[slot])
                                        : cache_.Release(slot);
    fed_[slot].clear();
  }

  void Compact() { ASSERT_TRUE(cache_.Compact(*device_, 0).ok()); }

  void ExpectMarksAndCounts() {
    std::set<int32_t> pages;
    std::set<int32_t> states;
    for (int slot = 0; slot < kSlots; ++slot) {
      ASSERT_EQ(cache_.pages(slot).size(), CeilDiv(fed_[slot].size(), kPageTokens));
      for (size_t page = 0; page < cache_.pages(slot).size(); ++page) {
        ASSERT_EQ(PageMark(slot, page), MarkOf(UpToPage(slot, page)));
        pages.insert(cache_.pages(slot)[page]);
      }
      if (fed_[slot].empty()) continue;
      ASSERT_EQ(StateMark(slot), MarkOf(fed_[slot]));
      ASSERT_TRUE(states.insert(cache_.state(slot)).second);
    }
    ASSERT_EQ(cache_.live_pages(), pages.size());
    ASSERT_EQ(cache_.live_states(), states.size());
    ASSERT_EQ(cache_.used_pages(), pages.size() + cache_.idle_pages());
  }

 private:
  [[nodiscard]] std::span<const int32_t> UpToPage(int slot, size_t page) const {
    return fed(slot).first(std::min(fed_[slot].size(), (page + 1) * kPageTokens));
  }
  uint64_t& PageMark(int slot, size_t page) {
    return *reinterpret_cast<uint64_t*>(pages_.base() +
                                        cache_.pages(slot)[page] * kShape.page_bytes());
  }
  // In the last layer, so that a short copy would show.
  uint64_t& StateMark(int slot) {
    const StateLayer layer = cache_.state_layer(kShape.state_layers - 1);
    return *reinterpret_cast<uint64_t*>(layer.base + cache_.state(slot) * layer.stride);
  }

  std::unique_ptr<Device> device_ = OpenReferenceDevice();
  Budget budget_;
  Region pages_;
  Region states_;
  KvCache cache_;
  std::array<std::vector<int32_t>, kSlots> fed_;
};

// Most tokens are alike, so that sequences share much, and part in the middle of pages too.
std::vector<int32_t> SimilarTokens(std::mt19937& random) {
  std::vector<int32_t> tokens(size_t{8} * kPageTokens);
  for (size_t i = kPageTokens / 2; i < tokens.size(); i += kPageTokens)
    tokens[i] = random() % 6 / 5;
  return tokens;
}

TEST(SnapshotCacheTest, AResumedStateAndItsPagesAreAlwaysThoseOfTheirTokens) {
  int resumed_in_a_page = 0;
  int refused = 0;
  for (unsigned seed = 0; seed < 12 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const size_t most_idle_bytes = (1 + random() % 12) * kExtent;
    MarkedCache marked(7 + random() % 20, most_idle_bytes);
    KvCache& cache = marked.cache();
    std::array<std::vector<int32_t>, MarkedCache::kSlots> wanted;
    for (int turn = 0; turn < 1500 && !HasFailure(); ++turn) {
      const int slot = static_cast<int>(random() % MarkedCache::kSlots);
      const size_t fed = marked.fed(slot).size();
      if (fed == wanted[slot].size() || random() % 5 == 0) {
        marked.End(slot, /*leaves_state=*/random() % 3 > 0);
        wanted[slot] = SimilarTokens(random);
        resumed_in_a_page += marked.Resume(slot, wanted[slot]) % kPageTokens != 0;
      } else if (random() % 10 == 0) {
        marked.Compact();
      } else if (fed > 0 && fed % kPageTokens == 0 && random() % 2 == 0) {
        marked.Keep(slot);
      } else {
        const size_t end =
            random() % 2 == 0 ? RoundUp<size_t>(fed + 1, kPageTokens) : fed + 1 + random() % 20;
        const bool found_room =
            marked.Feed(slot, std::span(wanted[slot]).first(std::min(end, wanted[slot].size())));
        if (!found_room && cache.snapshots() > 0) cache.DropSnapshot();
        refused += !found_room;
      }
      marked.ExpectMarksAndCounts();
      ASSERT_LE(cache.idle_bytes(), most_idle_bytes);
    }
    for (int slot = 0; slot < MarkedCache::kSlots; ++slot) marked.End(slot, false);
    while (cache.snapshots() > 0) cache.DropSnapshot();
    marked.Compact();
    EXPECT_EQ(marked.held_bytes(), 0U);
  }
  EXPECT_GT(resumed_in_a_page, 100);
  EXPECT_GT(refused, 100);
}

TEST(SnapshotCacheTest, SnapshotsGoLeastRecentlyUsedFirst) {
  constexpr KvShape kShape = MarkedCache::kShape;
  MarkedCache marked(40, 2 * (kShape.page_bytes() + kShape.state_bytes()));
  const auto use = [&](int32_t token) {
    const std::vector<int32_t> tokens(kPageTokens, token);
    const bool hit = marked.Resume(0, tokens) > 0;
    for (bool fed = hit; !fed;) fed = marked.Feed(0, tokens);
    marked.End(0, /*leaves_state=*/true);
    return hit;
  };
  const std::vector<bool> hits = {use(1), use(2), use(1), use(3), use(1), use(2)};
  EXPECT_EQ(hits, std::vector({false, false, true, false, true, false}));
}

}  // namespace
}  // namespace spillway
