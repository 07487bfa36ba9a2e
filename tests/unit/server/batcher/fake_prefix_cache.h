#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "engine/runtime/engine.h"

namespace spillway {

// A slot of the fake engine, as it will be once the submitted steps have run.
struct FakeSlot {
  // What the steps that have already run left behind.
  struct History {
    std::vector<int32_t> tokens;
    std::optional<int32_t> drawn;  // by the latest step
  };

  std::shared_ptr<History> history = std::make_shared<History>();
  int length = 0;
  std::vector<int32_t> shared;  // its first tokens, which are in the prefix cache
  size_t latest_step = 0;
  bool masked = false;
  bool partial_state = false;  // only some layers of its recurrent state have taken a step
};

// Keeps every prefix and snapshot that it was ever given, and counts the slots that hold each page.
class FakePrefixCache final : public PrefixCache {
 public:
  // `after_steps` runs a check once the steps in flight have run.
  FakePrefixCache(const EngineLimits& limits, std::vector<FakeSlot>& slots,
                  std::function<void(std::function<void()>)> after_steps)
      : page_tokens_(limits.prefix_page_tokens),
        has_states_(limits.has_states()),
        slots_(slots),
        after_steps_(std::move(after_steps)) {}

  [[nodiscard]] int MatchPrefix(int index, Tokens tokens, std::string_view /*scope*/) override {
    FakeSlot& slot = slots_.at(index);
    EXPECT_EQ(slot.length, 0);
    const bool evicted = evicts && evicts();
    tokens = Matchable(tokens.first(evicted && has_states_ ? tokens.size() / 2 : tokens.size()));
    const int shared = MatchLength(tokens, /*held_only=*/evicted && !has_states_);
    slot.length = has_states_ ? static_cast<int>(tokens.size()) : shared;
    slot.shared.assign(tokens.begin(), tokens.begin() + shared);
    slot.history->tokens.assign(tokens.begin(), tokens.begin() + slot.length);
    AddHolders(slot.shared, 0, 1);
    return slot.length;
  }
  void InsertPrefix(int index, Tokens tokens) override {
    FakeSlot& slot = slots_.at(index);
    EXPECT_LE(std::ssize(tokens), slot.length);
    tokens = tokens.first(tokens.size() - tokens.size() % page_tokens_);
    if (tokens.size() <= slot.shared.size()) return;
    AddHolders(tokens, static_cast<int>(slot.shared.size()), 1);
    slot.shared.assign(tokens.begin(), tokens.end());
    ExpectHistory(slot, tokens);
  }
  [[nodiscard]] int SharedTokens(Tokens tokens, std::string_view /*scope*/) const override {
    return MatchLength(Matchable(tokens), /*held_only=*/true);
  }
  [[nodiscard]] int CommonPrefixLength(Tokens tokens, std::string_view /*scope*/) const override {
    return MatchLength(tokens, /*held_only=*/false);
  }
  void CopyToSnapshot(int index, Tokens tokens) override {
    EXPECT_EQ(tokens.size() % page_tokens_, 0);
    MoveToSnapshot(index, tokens);
  }
  void MoveToSnapshot(int index, Tokens tokens) override {
    const FakeSlot& slot = slots_.at(index);
    EXPECT_TRUE(has_states_ && !slot.partial_state);
    EXPECT_EQ(std::ssize(tokens), slot.length);
    InsertPrefix(index, tokens);
    ExpectHistory(slot, tokens);
    snapshots_.emplace(tokens.begin(), tokens.end());
  }

  void Release(int index) {
    if (page_tokens_ > 0) AddHolders(slots_.at(index).shared, 0, -1);
  }
  // The tokens in pages that some slot holds, each counted once.
  [[nodiscard]] int held_tokens() const { return held_pages_ * page_tokens_; }
  [[nodiscard]] size_t snapshots() const { return snapshots_.size(); }

  std::function<bool()> evicts;  // makes MatchPrefix find less than was inserted

 private:
  // With recurrent states, cuts `tokens` down to their longest snapshot.
  [[nodiscard]] Tokens Matchable(Tokens tokens) const {
    size_t longest = has_states_ ? 0 : tokens.size();
    for (const std::vector<int32_t>& snapshot : snapshots_) {
      if (std::ranges::mismatch(snapshot, tokens).in1 == snapshot.end())
        longest = std::max(longest, snapshot.size());
    }
    return tokens.first(longest);
  }
  [[nodiscard]] int MatchLength(Tokens tokens, bool held_only) const {
    int matched = 0;
    for (int end = page_tokens_; end <= std::ssize(tokens); end += page_tokens_) {
      const auto found = holders_.find({tokens.begin(), tokens.begin() + end});
      if (found == holders_.end() || (held_only && found->second == 0)) break;
      matched = end;
    }
    return matched;
  }
  // Adds `change` holders to each page of `tokens` after the first `skipped` tokens.
  void AddHolders(Tokens tokens, int skipped, int change) {
    for (int end = skipped + page_tokens_; end <= std::ssize(tokens); end += page_tokens_) {
      int& holders = holders_[{tokens.begin(), tokens.begin() + end}];
      held_pages_ += std::min(holders + change, 1) - std::min(holders, 1);
      holders += change;
    }
  }
  void ExpectHistory(const FakeSlot& slot, Tokens start) {
    after_steps_([inserted = std::vector(start.begin(), start.end()), history = slot.history] {
      EXPECT_TRUE(std::ranges::mismatch(inserted, history->tokens).in1 == inserted.end());
    });
  }

  int page_tokens_;
  bool has_states_;
  std::vector<FakeSlot>& slots_;
  std::function<void(std::function<void()>)> after_steps_;
  std::map<std::vector<int32_t>, int> holders_;
  int held_pages_ = 0;
  std::set<std::vector<int32_t>> snapshots_;
};

}  // namespace spillway
