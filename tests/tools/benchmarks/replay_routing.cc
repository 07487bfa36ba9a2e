// Replays recorded routing through caches that hold a quarter of the experts, and prints hit rates.
// A token's experts in a layer are looked up together, and the first quarter of a trace is warm-up.

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "engine/experts/cache/slot_table.h"
#include "tests/tools/benchmarks/replay_trace.h"

namespace spillway {
namespace {

// The yardsticks: a cache for each layer, which keeps the experts with the highest ranks.
class LayerCaches {
 public:
  enum class Rank : uint8_t { kLastUse, kDecayedFrequency };

  LayerCaches(const RecordedRouting& trace, Rank rank)
      : rank_(rank),
        capacity_(trace.experts / 4),
        ranks_(trace.layers, std::vector<double>(trace.experts)),
        cached_(trace.layers) {}

  int CountHits(int layer, const std::vector<int>& chosen) {
    constexpr double kHalfLifeTokens = 16;
    std::vector<double>& ranks = ranks_[layer];
    if (rank_ == Rank::kLastUse) {
      for (const int expert : chosen) ranks[expert] = ++clock_;
    } else {
      for (double& rank : ranks) rank *= std::exp2(-1 / kHalfLifeTokens);
      for (const int expert : chosen) ranks[expert] += 1;
    }

    std::vector<int>& cached = cached_[layer];
    // Hits are in use, so they come first and stay.
    const auto unused = std::ranges::stable_partition(
        cached, [&](int expert) { return std::ranges::count(chosen, expert) > 0; });
    const auto hits = static_cast<int>(unused.begin() - cached.begin());
    for (const int expert : chosen) {
      if (std::ranges::count(cached, expert) == 0) cached.push_back(expert);
    }
    std::ranges::stable_sort(std::span(cached).subspan(hits), std::greater(),
                             [&](int expert) { return ranks[expert]; });
    cached.resize(std::min(cached.size(), capacity_));
    return hits;
  }

 private:
  Rank rank_;
  size_t capacity_;
  double clock_ = 0;
  std::vector<std::vector<double>> ranks_;
  std::vector<std::vector<int>> cached_;
};

// The server's policy and table. A miss that is not worth keeping is computed where it lies, unless
// `fetch_all` sends it through a slot as well.
class ServerCache {
 public:
  ServerCache(const RecordedRouting& trace, bool fetch_all)
      : experts_(trace.experts),
        fetch_all_(fetch_all),
        policy_(trace.layers, trace.experts),
        table_(policy_, trace.layers * trace.experts, /*slices=*/1) {
    table_.Resize(trace.layers * (trace.experts / 4));
  }

  int CountHits(int layer, const std::vector<int>& chosen) {
    std::vector<int> counts(experts_);
    for (const int expert : chosen) ++counts[expert];
    policy_.Observe(layer, counts, /*rows=*/1);

    std::vector<int> held;
    std::vector<RecordId> misses;
    for (const int expert : chosen) {
      const RecordId record = layer * experts_ + expert;
      if (const int slot = table_.Find(record); slot != kNoSlot) {
        table_.Hold(slot);
        table_.NoteHit(slot);
        held.push_back(slot);
      } else {
        misses.push_back(record);
      }
    }
    for (const RecordId record : misses) {
      if (table_.unheld() > 0 && (fetch_all_ || table_.WouldKeep(record))) {
        held.push_back(table_.Claim(record, /*may_keep=*/true));
      }
    }
    for (const int slot : held) table_.Release(slot);
    return static_cast<int>(chosen.size() - misses.size());
  }

 private:
  int experts_;
  bool fetch_all_;
  ExpertPolicy policy_;
  SlotTable table_;
};

template <typename Cache>
double HitPercent(const RecordedRouting& trace, Cache cache) {
  double hits = 0;
  double lookups = 0;
  for (size_t token = 0; token < trace.tokens.size(); ++token) {
    if (token == trace.tokens.size() / 4) hits = lookups = 0;
    for (int layer = 0; layer < trace.layers; ++layer) {
      hits += cache.CountHits(layer, trace.tokens[token][layer]);
      lookups += trace.tokens[token][layer].size();
    }
  }
  return 100 * hits / lookups;
}

int ReplayTraces(const std::vector<std::string_view>& paths, bool check) {
  fmt::print("{:>6} {:>9} {:>8} {:>19}  trace\n", "LRU", "frequency", "Spillway",
             "fetching every miss");
  double total_lead = 0;
  double min_lead = 100;
  for (const std::string_view path : paths) {
    const absl::StatusOr<RecordedRouting> trace = ReadRecordedRouting(path);
    if (!trace.ok()) {
      fmt::print(stderr, "{}\n", MessageOf(trace.status()));
      return 2;
    }
    using enum LayerCaches::Rank;
    const double lru = HitPercent(*trace, LayerCaches(*trace, kLastUse));
    const double frequency = HitPercent(*trace, LayerCaches(*trace, kDecayedFrequency));
    const double ours = HitPercent(*trace, ServerCache(*trace, /*fetch_all=*/false));
    const double fetching = HitPercent(*trace, ServerCache(*trace, /*fetch_all=*/true));
    fmt::print("{:6.1f} {:9.1f} {:8.1f} {:19.1f}  {} ({} tokens, {} layers of {})\n", lru,
               frequency, ours, fetching, path, trace->tokens.size(), trace->layers,
               trace->experts);
    const double lead = ours - std::max(lru, frequency);
    total_lead += lead;
    min_lead = std::min(min_lead, lead);
  }
  fmt::print("Points over the better simple policy: {:+.1f} on average, {:+.1f} at worst\n",
             total_lead / paths.size(), min_lead);
  if (!check || (total_lead > 0 && min_lead >= -1)) return 0;
  fmt::print(stderr, "the policy must lead on average, and never trail by more than a point\n");
  return 1;
}

}  // namespace
}  // namespace spillway

int main(int argc, char** argv) {
  std::vector<std::string_view> paths(argv + 1, argv + argc);
  const bool check = std::erase(paths, "--check") > 0;
  if (paths.empty() || paths.front().starts_with("--")) {
    fmt::print(stderr, "usage: replay_routing [--check] TRACE...\n");
    return 2;
  }
  return spillway::ReplayTraces(paths, check);
}
