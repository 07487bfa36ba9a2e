#include <gtest/gtest.h>

#include "tests/unit/server/batcher/harness.h"

namespace spillway {
namespace {

constexpr int kLongPrompt = 32'000;
constexpr EngineLimits kLongLimits = {.vocab_size = kFakeVocabulary,
                                      .max_sequences = 16,
                                      .max_context = 32'768,
                                      .min_step_tokens = 16,
                                      .max_step_tokens = 2048,
                                      .max_mixed_step_tokens = 512,
                                      .max_steps_in_flight = 2};

TEST(Fairness, AShortPromptIsAnsweredInItsFirstStepBesideLongOnes) {
  // With the smaller memory, the second long prompt is still in the queue.
  for (const int capacity : {40'000, 80'000}) {
    Harness harness(kLongLimits);
    harness.engine.capacity = capacity;
    const Client& first = harness.Add(MakeRequest(kLongPrompt, 1, 1));
    harness.Add(MakeRequest(kLongPrompt, 1, 2));
    harness.Run(2);
    const Client& brief = harness.Add(MakeRequest(50, 5));
    harness.Run(2);
    EXPECT_EQ(brief.tokens.size(), 1);
    EXPECT_TRUE(first.tokens.empty());
    harness.Finish();
  }
}

TEST(Fairness, ALongPromptKeepsHalfOfEachStepUnderAFloodOfShortOnes) {
  Harness harness(kLongLimits);
  const Client& lengthy = harness.Add(MakeRequest(kLongPrompt, 1));
  for (int turn = 0; turn < kLongPrompt / (kLongLimits.max_mixed_step_tokens / 2) + 2; ++turn) {
    for (int i = 0; i < 3; ++i) harness.Add(MakeRequest(200, 4, turn));
    harness.Run(1);
  }
  EXPECT_EQ(lengthy.reason(), EndReason::kLength);
  EXPECT_GT(harness.scheduler.counters().ended, 100);
  harness.Finish();
}

TEST(Fairness, ALongPromptThatNeedsAllTheMemoryIsNotOvertakenForever) {
  Harness harness;
  harness.engine.capacity = 200;
  harness.Add(MakeRequest(10, 10));
  harness.Run(1);
  const Client& lengthy = harness.Add(MakeRequest(195, 2));
  for (int turn = 0; turn < 100; ++turn) {
    harness.Add(MakeRequest(10, 10, turn));
    harness.Run(1);
  }
  EXPECT_EQ(lengthy.reason(), EndReason::kLength);
  harness.Finish();
}

TokenRequest RequestOf(Owner owner, int prompt_size, int max_tokens, uint64_t seed) {
  TokenRequest request = MakeRequest(prompt_size, max_tokens, seed);
  request.owner = owner;
  return request;
}

TEST(Fairness, ManyChoicesLoseASlotToARequestThatWaits) {
  // The slots are held by one request of the same client, and then by many of another client.
  for (const bool same_client : {true, false}) {
    Harness harness(kLongLimits);
    for (uint64_t i = 0; i < 40; ++i) {
      harness.Add(RequestOf({.client = 1, .request = same_client ? 1 : i}, 4, 60, i));
    }
    harness.Run(5);
    const Client& brief =
        harness.Add(RequestOf({.client = same_client ? 1U : 2U, .request = 100}, 4, 3, 100));
    harness.Run(6);
    EXPECT_EQ(brief.reason(), EndReason::kLength);
    EXPECT_EQ(harness.scheduler.counters().preemptions, 1);
    harness.Finish();
  }
}

TEST(Fairness, ManyChoicesLoseMemoryButNotInVain) {
  Harness harness(kLongLimits);
  harness.engine.capacity = 1000;
  for (uint64_t i = 0; i < 8; ++i) harness.Add(RequestOf({.request = 1}, 90, 30, i));
  harness.Run(4);
  const Client& fitting = harness.Add(RequestOf({.request = 2}, 400, 2, 100));
  harness.Run(5);
  EXPECT_EQ(fitting.reason(), EndReason::kLength);
  // This one has to wait for the last of the choices, which is that request's share.
  const uint64_t preemptions = harness.scheduler.counters().preemptions;
  harness.Add(RequestOf({.request = 3}, 990, 2, 101));
  harness.Finish();
  EXPECT_GT(preemptions, 0);
  EXPECT_EQ(harness.scheduler.counters().preemptions, preemptions);
}

TEST(Fairness, ChoicesThatFitOneAtATimeDoNotHoldUpASmallRequest) {
  for (const int slots : {1, 16}) {
    Harness harness(kLongLimits, {.max_batch = slots});
    harness.engine.capacity = 400;
    for (uint64_t i = 0; i < 6; ++i) harness.Add(RequestOf({.request = 1}, 100, 250, i));
    harness.Run(150);
    const Client& brief = harness.Add(RequestOf({.request = 2}, 4, 3, 100));
    // A single slot comes free only when the first choice ends.
    harness.Run(slots == 1 ? 120 : 10);
    EXPECT_EQ(brief.reason(), EndReason::kLength) << slots;
    harness.Finish();
  }
}

TEST(Fairness, APromptThatLosesItsSlotIsNotAwaited) {
  EngineLimits limits = kLongLimits;
  limits.max_sequences = 4;
  limits.prefix_page_tokens = 4;
  limits.state_tokens = 8;
  limits.max_step_tokens = limits.max_mixed_step_tokens = 16;
  Harness harness(limits);
  const auto add = [&](uint64_t client, uint64_t seed) {
    TokenRequest request = RequestOf({client, seed}, 200, 2, seed);
    request.prompt.front() = 1;  // as a chat template's first token is
    harness.Add(request);
  };
  for (uint64_t seed = 0; seed < 4; ++seed) add(1, seed);
  harness.Run(2);
  for (uint64_t seed = 4; seed < 6; ++seed) add(2, seed);
  harness.Finish();
  EXPECT_EQ(harness.scheduler.counters().ended, 6);
}

TEST(Fairness, EqualRequestsOfOneClientPreemptNobody) {
  Harness harness(kLongLimits);
  for (uint64_t i = 0; i < 40; ++i) harness.Add(RequestOf({.request = i}, 4, 20, i));
  harness.Finish();
  EXPECT_EQ(harness.scheduler.counters().preemptions, 0);
}

TEST(Fairness, EqualPromptsFinishInTheirOrder) {
  Harness harness;
  for (int seed = 0; seed < 4; ++seed) harness.Add(MakeRequest(32, 1, seed));
  harness.Finish();
  ASSERT_EQ(harness.engine.steps.size(), 4);
  for (const FakeEngine::Step& step : harness.engine.steps) EXPECT_EQ(step.sequences, 1);
  for (int i = 1; i < 4; ++i) {
    EXPECT_LT(harness.clients[i - 1].tokens[0].time, harness.clients[i].tokens[0].time);
  }
}

}  // namespace
}  // namespace spillway
