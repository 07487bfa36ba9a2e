#include <gtest/gtest.h>

#include <algorithm>

#include "tests/unit/server/batcher/harness.h"

namespace spillway {
namespace {

constexpr int kPartsPerStep = 10;
constexpr EngineLimits kSplitLimits = {.vocab_size = kFakeVocabulary,
                                       .max_sequences = 8,
                                       .max_context = 2000,
                                       .min_step_tokens = 4,
                                       .max_step_tokens = 512,
                                       .max_mixed_step_tokens = 16,
                                       .layers_per_part = 2,
                                       .layers = 19};

int64_t CountParts(const FakeEngine& engine) {
  return std::ranges::count_if(engine.steps, &FakeEngine::Step::part);
}

TEST(SplitSteps, WaitingPromptsGoThroughTheLayersTogether) {
  Harness harness(kSplitLimits);
  for (int seed = 0; seed < 3; ++seed) harness.Add(MakeRequest(150, 1, seed));
  for (int seed = 0; seed < 4; ++seed) harness.Add(MakeRequest(10, 1, seed));
  harness.Finish();
  ASSERT_EQ(harness.engine.steps.size(), kPartsPerStep);
  for (const FakeEngine::Step& step : harness.engine.steps) EXPECT_EQ(step.tokens, 490);
  EXPECT_EQ(harness.scheduler.counters().steps, 1);
}

TEST(SplitSteps, StreamsAndPartsShareTheTimeEvenly) {
  using std::chrono::milliseconds;
  for (const auto& [decode_time, part_time] :
       {std::pair(milliseconds(5), milliseconds(30)), std::pair(milliseconds(200), milliseconds(5)),
        std::pair(milliseconds(0), milliseconds(0))}) {
    Harness harness(kSplitLimits);
    harness.Add(MakeRequest(5, 500));
    harness.Run(3);
    milliseconds lead(0);
    const milliseconds longest = std::max(decode_time, part_time) + Harness::kTurn;
    harness.engine.on_collect = [&, decode = decode_time, part = part_time] {
      const bool is_part = harness.engine.steps.back().part;
      harness.now += is_part ? part : decode;
      lead += is_part ? part + Harness::kTurn : -decode - Harness::kTurn;
      return absl::OkStatus();
    };
    const Client& lengthy = harness.Add(MakeRequest(3 * 512, 1));
    while (!lengthy.ending) {
      harness.Run(1);
      ASSERT_LE(std::chrono::abs(lead), longest);
    }
    EXPECT_EQ(CountParts(harness.engine), 3 * kPartsPerStep);
    harness.Finish();
  }
}

TEST(SplitSteps, APromptLosesItsRecurrentStateOnlyOnce) {
  EngineLimits limits = kSplitLimits;
  limits.state_tokens = 20;
  Harness harness(limits);
  harness.Add(MakeRequest(5, 1900));
  const Client& lengthy = harness.Add(MakeRequest(1500, 1));
  // No split step gets through once the prompt is half read.
  harness.engine.refuses = [&] {
    return harness.engine.has_split_step() && harness.engine.cached() > 750;
  };
  harness.Run(400);
  EXPECT_EQ(lengthy.reason(), EndReason::kLength);
  EXPECT_EQ(harness.engine.abandoned, 1);
  harness.engine.refuses = nullptr;
  harness.Finish();
}

TEST(SplitSteps, ShortPromptsAreAnsweredBetweenParts) {
  for (const auto& [size, turns] : {std::pair(16, 1), std::pair(60, 7)}) {
    Harness harness(kSplitLimits);
    harness.Add(MakeRequest(1500, 1));
    harness.Run(2);
    const Client& brief = harness.Add(MakeRequest(size, 1));
    harness.Run(turns);
    EXPECT_EQ(brief.reason(), EndReason::kLength);
    harness.Finish();
    EXPECT_EQ(harness.engine.abandoned, 0);
  }
}

TEST(SplitSteps, AShortPromptStaysOutOfALongOnesStep) {
  Harness harness(kSplitLimits);
  harness.Add(MakeRequest(1500, 1));
  const Client& brief = harness.Add(MakeRequest(16, 1));
  harness.Run(1);
  EXPECT_EQ(brief.reason(), EndReason::kLength);
  harness.Finish();
}

TEST(SplitSteps, ACancelledMemberCostsTheOthersNothing) {
  Harness harness(kSplitLimits);
  const Client& leaving = harness.Add(MakeRequest(300, 1, 1));
  const Client& staying = harness.Add(MakeRequest(200, 1, 2));
  harness.Run(4);
  leaving.outbox->Cancel();
  harness.Run(1);
  EXPECT_EQ(leaving.reason(), EndReason::kCancelled);
  EXPECT_EQ(harness.scheduler.counters().running, 1);
  harness.Finish();
  EXPECT_EQ(staying.reason(), EndReason::kLength);
  EXPECT_EQ(harness.engine.steps.size(), kPartsPerStep);
}

TEST(SplitSteps, StopOnceEveryMemberHasGone) {
  Harness harness(kSplitLimits);
  for (int seed = 0; seed < 2; ++seed) harness.Add(MakeRequest(200, 1, seed));
  for (int i = 0; i < 2; ++i) {
    harness.Run(2);
    harness.clients[i].outbox->Cancel();
  }
  harness.Run(1);
  EXPECT_EQ(harness.engine.steps.size(), 4);
  EXPECT_EQ(harness.engine.cached(), 0);
  harness.Finish();
}

TEST(SplitSteps, AStreamWithoutRoomWaitsForTheLastPartAndGetsMoreNextTime) {
  Harness harness(kSplitLimits);
  harness.Add(MakeRequest(5, 300));
  harness.Add(MakeRequest(1500, 1));
  harness.Run(2);
  harness.engine.capacity = 5 + 2 * 512 - kSplitLimits.min_step_tokens;
  harness.Run(kPartsPerStep - 1);
  EXPECT_EQ(CountParts(harness.engine), kPartsPerStep);
  EXPECT_EQ(harness.clients[0].tokens.size(), 1);
  harness.engine.capacity = 5000;
  harness.Run(3);
  EXPECT_EQ(harness.clients[0].tokens.size(), 3);
  EXPECT_EQ(harness.engine.steps.back().tokens, 256);
  harness.Finish();
  EXPECT_EQ(harness.scheduler.counters().preemptions + harness.engine.abandoned, 0);
}

TEST(SplitSteps, OneWithoutRoomStartsAgainSmallerAndKeepsEarlierSteps) {
  Harness harness(kSplitLimits);
  TokenRequest request = MakeRequest(1024, 3);
  request.score_prompt = true;
  const Client& client = harness.Add(request);
  harness.Run(kPartsPerStep + 3);
  harness.engine.capacity = 1300;
  harness.Run(1);
  EXPECT_EQ(harness.engine.steps.back().first_layer, 0);
  EXPECT_EQ(harness.engine.cached(), 512 + 256);
  harness.Finish();
  EXPECT_EQ(client.reason(), EndReason::kLength);
  EXPECT_EQ(harness.scheduler.counters().preemptions, 0);
}

TEST(SplitSteps, GoOnWhereTheyWereIfMemoryComesBackInTime) {
  for (const bool in_time : {true, false}) {
    Harness harness(kSplitLimits);
    const Client& client = harness.Add(MakeRequest(500, 1));
    harness.Run(3);
    harness.engine.capacity = 0;
    harness.Run(std::chrono::seconds(in_time ? 4 : 6));
    harness.engine.capacity = 5000;
    harness.Finish();
    EXPECT_EQ(client.reason(), in_time ? EndReason::kLength : EndReason::kOutOfMemory);
    EXPECT_EQ(harness.engine.steps.size(), in_time ? kPartsPerStep : 3);
  }
}

}  // namespace
}  // namespace spillway
