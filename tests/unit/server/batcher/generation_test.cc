#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>

#include "tests/unit/server/batcher/harness.h"

namespace spillway {
namespace {

TEST(Generation, OverlapsEveryStepAndPlansNonePastMaxTokens) {
  Harness harness;
  harness.Add(MakeRequest(5, 10));
  harness.Finish();
  ASSERT_EQ(harness.engine.steps.size(), 10);
  for (size_t i = 1; i < 10; ++i) EXPECT_TRUE(harness.engine.steps[i].overlapped);
  for (const FakeEngine::Step& step : harness.engine.steps) EXPECT_EQ(step.adjustments, 0);
}

TEST(Generation, EndsAtTheContext) {
  Harness harness;
  const Client& client = harness.Add(MakeRequest(190, std::numeric_limits<int>::max()));
  harness.Finish();
  EXPECT_EQ(client.tokens.size(), 10);
  EXPECT_EQ(client.reason(), EndReason::kLength);
  EXPECT_EQ(harness.engine.tokens_run(), 199);
}

TEST(Generation, BansStopTokensUntilMinTokensAndDiscardsTheDrawAfterAStop) {
  TokenRequest request = MakeRequest(5, 50);
  request.sampling.logit_bias[7] = 100;
  request.stop_tokens = {7, 7, 9999, -1};
  request.min_tokens = 6;
  Harness harness;
  const Client& client = harness.Add(request);
  harness.Finish();
  ASSERT_EQ(client.tokens.size(), 7);
  EXPECT_EQ(client.tokens.back().token, 7);
  EXPECT_EQ(client.reason(), EndReason::kStopToken);
  EXPECT_EQ(harness.engine.steps.size(), 8);
}

TEST(Generation, ScoresAPromptThatFillsTheContext) {
  TokenRequest request = MakeRequest(200, 0);
  request.score_prompt = true;
  Harness harness;
  const Client& client = harness.Add(request);
  harness.Finish();
  EXPECT_EQ(client.prompt_scores.size(), 199);
  EXPECT_TRUE(client.tokens.empty());
}

TEST(Generation, RunsNoStepForARequestThatWantsNothing) {
  Harness harness;
  const Client& client = harness.Add(MakeRequest(200, 0));
  harness.Finish();
  EXPECT_EQ(client.reason(), EndReason::kLength);
  EXPECT_TRUE(harness.engine.steps.empty());
}

TEST(Generation, NonFiniteLogitsFailOnlyTheirRequest) {
  TokenRequest poisoned = MakeRequest(5, 10);
  poisoned.prompt[2] = kPoisonToken;
  Harness harness;
  const Client& bad = harness.Add(poisoned);
  const Client& good = harness.Add(MakeRequest(5, 10));
  harness.Finish();
  EXPECT_EQ(bad.reason(), EndReason::kNonFinite);
  EXPECT_EQ(good.reason(), EndReason::kLength);
}

TEST(Generation, CancellingStopsAPrefillByTheNextChunk) {
  Harness harness;
  const Client& client = harness.Add(MakeRequest(190, 5));
  harness.Run(2);
  client.outbox->Cancel();
  harness.Finish();
  EXPECT_EQ(client.reason(), EndReason::kCancelled);
  EXPECT_EQ(harness.engine.steps.size(), 2);
}

TEST(Generation, TakesSmallerChunksBesideDecodes) {
  Harness harness;
  harness.Add(MakeRequest(64, 50));
  harness.Run(5);
  harness.Add(MakeRequest(64, 1));
  harness.Finish();
  EXPECT_EQ(harness.engine.steps[0].tokens, FakeEngine::kLimits.max_step_tokens);
  EXPECT_EQ(harness.engine.steps[5].tokens, FakeEngine::kLimits.max_mixed_step_tokens + 1);
}

// Choices of one request get neighbouring seeds, so those must be unrelated too.
TEST(UniformDraw, IsEvenOverNeighbouringSeedsAndPositions) {
  constexpr int kSide = 200;
  std::array<int, 100> cells{};
  const auto tenth = [](int seed, int index) { return int(UniformDraw(seed, index) * 10); };
  for (int seed = 0; seed < 2 * kSide; seed += 2) {
    for (int index = 1; index <= kSide; ++index) {
      ++cells.at(10 * tenth(seed, index) + tenth(seed + 1, index - index % 2));
    }
  }
  const double expected = kSide * kSide / 100.0;
  for (const int count : cells) EXPECT_NEAR(count, expected, 5 * std::sqrt(expected));
}

TEST(CheckTokenRequest, RefusesWhatTheEngineCannotRun) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const std::vector<TokenRequest> requests = {
      {},
      MakeRequest(200, 1),
      MakeRequest(201, 0),
      MakeRequest(1, -1),
      {.prompt = {kTokenInFlight}},
      {.prompt = {kFakeVocabulary}},
      {.prompt = {1}, .top_logprobs = kMaxTopLogprobs + 1},
      {.prompt = {1}, .sampling = {.temperature = kNan}},
      {.prompt = {1}, .sampling = {.top_k = -1}},
      {.prompt = {1}, .sampling = {.top_p = 1.5}},
      {.prompt = {1}, .sampling = {.min_p = kNan}},
      {.prompt = {1}, .sampling = {.repetition_penalty = 0}},
      {.prompt = {1}, .sampling = {.frequency_penalty = kNan}},
      {.prompt = {1}, .sampling = {.logit_bias = {{kFakeVocabulary, 1}}}},
      {.prompt = {1}, .sampling = {.logit_bias = {{1, kNan}}}},
  };
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_TRUE(absl::IsInvalidArgument(CheckTokenRequest(requests[i], FakeEngine::kLimits))) << i;
  }
}

}  // namespace
}  // namespace spillway
