#include <gtest/gtest.h>

#include "tests/unit/server/batcher/harness.h"

namespace spillway {
namespace {

constexpr EngineLimits kWithPrefixes = FakeEngine::LimitsWith(/*page_tokens=*/4);

TEST(Prefixes, ARepeatedPromptRunsOnlyItsLastPage) {
  Harness harness(kWithPrefixes);
  const Client& first = harness.Add(MakeRequest(100, 1));
  harness.Finish();
  const Client& second = harness.Add(first.request);
  harness.Finish();
  EXPECT_EQ(first.cached_tokens, 0);
  EXPECT_EQ(second.cached_tokens, 96);
  EXPECT_EQ(harness.engine.tokens_run(), 100 + 4);
}

TEST(Prefixes, TheNextTurnReusesTheAnswerToo) {
  Harness harness(kWithPrefixes);
  const Client& first = harness.Add(MakeRequest(20, 21));
  harness.Finish();
  TokenRequest next = first.request;
  for (const OutputToken& token : first.tokens) next.prompt.push_back(token.token);
  const Client& second = harness.Add(next);
  harness.Finish();
  EXPECT_EQ(second.cached_tokens, 40);
}

TEST(Prefixes, ScoringFillsTheCacheButDoesNotReadIt) {
  Harness harness(kWithPrefixes);
  TokenRequest scoring = MakeRequest(50, 0);
  scoring.score_prompt = true;
  for (int round = 0; round < 2; ++round) {
    const Client& client = harness.Add(scoring);
    harness.Finish();
    EXPECT_EQ(client.cached_tokens, 0);
  }
  const Client& plain = harness.Add(MakeRequest(50, 1));
  harness.Finish();
  EXPECT_EQ(plain.cached_tokens, 48);
}

TEST(Prefixes, CanBeSwitchedOff) {
  Harness harness(kWithPrefixes, {.prefix_cache = false});
  for (int copy = 0; copy < 2; ++copy) {
    harness.Add(MakeRequest(100, 1));
    harness.Finish();
  }
  EXPECT_EQ(harness.engine.tokens_run(), 200);
}

TEST(Prefixes, ChoicesComputeAndHoldTheirPromptOnce) {
  Harness harness(kWithPrefixes);
  harness.engine.capacity = 400;
  for (int choice = 0; choice < 8; ++choice) harness.Add(MakeRequest(150, 10));
  harness.Finish();
  EXPECT_EQ(harness.engine.tokens_run(), 150 + 7 * 2 + 8 * 9);
  EXPECT_EQ(std::ranges::max(harness.engine.steps, {}, &FakeEngine::Step::sequences).sequences, 8);
}

TEST(Prefixes, AShortPromptDoesNotWaitForALongOneThatStartsAlike) {
  Harness harness(kWithPrefixes);
  harness.Add(MakeRequest(150, 1, /*seed=*/1));
  TokenRequest request = harness.Add(MakeRequest(190, 1)).request;
  request.prompt.resize(12);
  const Client& client = harness.Add(request);
  harness.Run(1);
  EXPECT_TRUE(client.started);
  harness.Finish();
}

TEST(Prefixes, AChoiceGoesOnWhenTheOneThatItWaitsForIsCancelled) {
  Harness harness(kWithPrefixes);
  const Client& first = harness.Add(MakeRequest(150, 5));
  const Client& second = harness.Add(first.request);
  harness.Run(2);
  EXPECT_FALSE(second.started);
  first.outbox->Cancel();
  harness.Finish();
  EXPECT_EQ(second.reason(), EndReason::kLength);
  EXPECT_EQ(second.cached_tokens, 64);
}

}  // namespace
}  // namespace spillway
