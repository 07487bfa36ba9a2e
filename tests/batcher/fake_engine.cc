#include "tests/batcher/fake_engine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <set>

namespace spillway {
namespace {

uint64_t HashIn(uint64_t hash, uint64_t value) {
  hash = (hash ^ (value + 1)) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

uint64_t HashOf(std::span<const int32_t> history) {
  uint64_t hash = 1;
  for (const int32_t token : history) hash = HashIn(hash, token);
  return hash;
}

float FakeLogit(uint64_t hash, int32_t token) {
  return -static_cast<float>(HashIn(HashIn(hash, token), 0) % 4096) / 1024;
}

}  // namespace

SampleResult FakeScore(std::span<const int32_t> history, int32_t next) {
  const uint64_t hash = HashOf(history);
  SampleResult result{.chosen = {next, FakeLogit(hash, next)},
                      .finite = std::count(history.begin(), history.end(), kPoisonToken) == 0};
  for (int token = 0; token < kMaxTopLogprobs; ++token) {
    result.top[token] = {token, FakeLogit(hash, token)};
  }
  return result;
}

SampleResult FakeDraw(std::span<const int32_t> history, const SampleRow& row,
                      std::span<const TokenAdjustment> adjustments) {
  const uint64_t hash = HashIn(HashOf(history), static_cast<uint64_t>(row.uniform * (1 << 24)));
  std::array<float, kFakeVocabulary> logits{};
  for (int token = 0; token < kFakeVocabulary; ++token) logits[token] = FakeLogit(hash, token);
  for (const TokenAdjustment& entry : adjustments) {
    float& logit = logits.at(entry.token);
    if (entry.in_prompt != 0 || entry.times_generated > 0) logit *= row.repetition_penalty;
    if (entry.times_generated > 0) logit -= row.presence_penalty;
    logit += entry.bias - row.frequency_penalty * static_cast<float>(entry.times_generated);
  }
  const auto best = std::max_element(logits.begin(), logits.begin() + kPoisonToken);
  return FakeScore(history, static_cast<int32_t>(best - logits.begin()));
}

bool FakeEngine::Submit(const StepPlan& plan) {
  EXPECT_LT(in_flight(), limits_.max_steps_in_flight);
  EXPECT_FALSE(plan.sequences.empty());
  Step summary{.sequences = static_cast<int>(plan.sequences.size()), .overlapped = in_flight() > 0};
  std::set<int> slots;
  for (const SequenceStep& step : plan.sequences) {
    EXPECT_TRUE(slots.insert(step.slot).second);
    summary.tokens += static_cast<int>(step.tokens.size());
    summary.adjustments += static_cast<int>(step.adjustments.size());
  }
  EXPECT_LE(summary.tokens, limits_.max_step_tokens + summary.sequences - 1);

  const int scratch = std::max(0, summary.tokens - limits_.min_step_tokens);
  if (cached() + summary.tokens + scratch > capacity || (refuses && refuses())) {
    ++refusals;
    return false;
  }
  steps.push_back(summary);
  StepResult& result = results_.emplace_back();
  for (const SequenceStep& step : plan.sequences) result.sequences.push_back(Run(step));
  return true;
}

SequenceResult FakeEngine::Run(const SequenceStep& step) {
  Slot& slot = slots_.at(step.slot);
  EXPECT_EQ(step.first_position, std::ssize(slot.history));
  EXPECT_FALSE(step.tokens.empty());
  EXPECT_LE(step.scored_tokens.size(), step.tokens.size());

  std::vector<TokenAdjustment> adjustments(step.adjustments.begin(), step.adjustments.end());
  std::set<int32_t> adjusted;
  for (const TokenAdjustment& entry : adjustments) EXPECT_TRUE(adjusted.insert(entry.token).second);

  SequenceResult result;
  for (size_t i = 0; i < step.tokens.size(); ++i) {
    int32_t token = step.tokens[i];
    if (token == kTokenInFlight) {
      EXPECT_EQ(step.tokens.size(), 1);
      EXPECT_EQ(slot.latest_step + 1, steps.size());
      token = slot.drawn.value();
      if (!adjusted.contains(token)) adjustments.push_back({.token = token});
      for (TokenAdjustment& entry : adjustments) entry.times_generated += entry.token == token;
    }
    slot.history.push_back(token);
    if (i < step.scored_tokens.size()) {
      result.tokens.push_back(FakeScore(slot.history, step.scored_tokens[i]));
    }
  }
  EXPECT_LT(std::ssize(slot.history), limits_.max_context);

  slot.latest_step = steps.size();
  slot.drawn.reset();
  if (step.samples) {
    result.tokens.push_back(FakeDraw(slot.history, step.sampling, adjustments));
    slot.drawn = result.tokens.back().chosen.token;
  }
  return result;
}

absl::StatusOr<StepResult> FakeEngine::Collect() {
  SPILLWAY_CHECK(!results_.empty());
  if (on_collect) SPILLWAY_RETURN_IF_ERROR(on_collect());
  StepResult result = std::move(results_.front());
  results_.pop_front();
  return result;
}

void FakeEngine::Trim() {
  EXPECT_EQ(in_flight(), 0);
  ++trims;
}

int FakeEngine::cached() const {
  size_t tokens = 0;
  for (const Slot& slot : slots_) tokens += slot.history.size();
  return static_cast<int>(tokens);
}

}  // namespace spillway
