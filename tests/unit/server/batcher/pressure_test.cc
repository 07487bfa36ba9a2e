#include <gtest/gtest.h>

#include <chrono>

#include "tests/unit/server/batcher/harness.h"

namespace spillway {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

TEST(Memory, CollectsAndRetriesBeforeAnythingElse) {
  Harness harness;
  harness.engine.refuses = [&] { return harness.engine.in_flight() > 0; };
  harness.Add(MakeRequest(64, 5));
  harness.Add(MakeRequest(64, 5));
  harness.Finish();
  EXPECT_EQ(harness.engine.steps[1].tokens, FakeEngine::kLimits.max_step_tokens);
  EXPECT_EQ(harness.scheduler.counters().preemptions, 0);
}

TEST(Memory, ShrinksTheChunkBeforePreempting) {
  Harness harness;
  harness.engine.capacity = 200;
  harness.engine.optimism = 20;
  harness.Add(MakeRequest(2, 20));
  harness.Add(MakeRequest(184, 1));
  harness.Finish();
  EXPECT_GT(harness.engine.refusals, 0);
  EXPECT_EQ(harness.scheduler.counters().preemptions, 0);
}

TEST(Memory, PreemptsTheYoungestOnceAndResumesItBeforeLaterRequests) {
  Harness harness;
  harness.engine.capacity = 200;
  const Client& oldest = harness.Add(MakeRequest(20, 150, 1));
  const Client& youngest = harness.Add(MakeRequest(20, 150, 2));
  harness.Run(100);
  ASSERT_EQ(harness.scheduler.counters().preemptions, 1);
  EXPECT_GT(oldest.tokens.size(), youngest.tokens.size() + 10);

  const Client& later = harness.Add(MakeRequest(1, 1));
  while (!oldest.ending) {
    EXPECT_FALSE(later.started);
    harness.Run(1);
  }
  harness.Finish();
  EXPECT_EQ(harness.scheduler.counters().preemptions, 1);
  EXPECT_EQ(harness.scheduler.counters().prompt_tokens, 41);
}

TEST(Memory, DoesNotThrashWhenTheEngineOverstatesItsRoom) {
  Harness harness;
  harness.engine.capacity = 200;
  harness.engine.optimism = 10'000;
  for (int seed = 0; seed < 4; ++seed) harness.Add(MakeRequest(60, 100, seed));
  harness.Finish();
  EXPECT_GT(harness.scheduler.counters().preemptions, 0);
  EXPECT_LE(harness.scheduler.counters().preemptions, 3 + 2 + 1);
}

TEST(Memory, AdmitsOnlyWhatFits) {
  Harness harness;
  harness.engine.capacity = 250;
  for (int seed = 0; seed < 8; ++seed) harness.Add(MakeRequest(100, 10, seed));
  harness.Finish();
  for (const FakeEngine::Step& step : harness.engine.steps) EXPECT_LE(step.sequences, 2);
  EXPECT_EQ(harness.scheduler.counters().preemptions, 0);
}

TEST(Memory, OutlastsABriefShortage) {
  Harness harness;
  harness.engine.capacity = 0;
  const Client& client = harness.Add(MakeRequest(100, 5));
  harness.Run(seconds(4));
  EXPECT_GT(harness.sleep, seconds(0));
  harness.engine.capacity = 1000;
  harness.Finish();
  EXPECT_EQ(client.reason(), EndReason::kLength);
  EXPECT_EQ(harness.engine.steps[0].tokens, FakeEngine::kLimits.max_step_tokens);
}

EngineLimits LongContextLimits() {
  EngineLimits limits = FakeEngine::kLimits;
  limits.max_context = 4000;
  return limits;
}

TEST(Memory, AdmitsBesideALongStreamOnceAShortageHasPassed) {
  Harness harness(LongContextLimits());
  const Client& stream = harness.Add(MakeRequest(5, 1000));
  harness.Run(10);
  harness.engine.capacity = 0;
  harness.Run(10);
  harness.engine.capacity = 4000;
  const Client& later = harness.Add(MakeRequest(5, 5));
  harness.Run(seconds(3));
  EXPECT_EQ(later.reason(), EndReason::kLength);
  EXPECT_FALSE(stream.ending.has_value());
  harness.Finish();
}

TEST(Memory, RestoresTheChunkOnceAShortageHasPassed) {
  Harness harness(LongContextLimits());
  harness.engine.refuses = [&] { return harness.engine.refusals < 3; };
  harness.Add(MakeRequest(3000, 1));
  harness.Run(seconds(1));
  EXPECT_EQ(harness.engine.steps.back().tokens, FakeEngine::kLimits.min_step_tokens);
  harness.Run(milliseconds(1200));
  EXPECT_EQ(harness.engine.steps.back().tokens, FakeEngine::kLimits.max_step_tokens);
  harness.Finish();
}

// The stream lasts 30 s, in which a fixed wait of 2 s would mean about nine preemptions.
TEST(Memory, RetriesEverMoreRarelyWhileAShortageLasts) {
  Harness harness(LongContextLimits());
  harness.engine.capacity = 4000;
  harness.engine.optimism = 10'000;
  harness.Add(MakeRequest(500, 3000));
  harness.Add(MakeRequest(3400, 200));
  harness.Finish();
  EXPECT_GE(harness.scheduler.counters().preemptions, 2);
  EXPECT_LE(harness.scheduler.counters().preemptions, 4);
}

TEST(ShortageTimer, DoublesItsWaitUpToALimitAndStartsAfreshAfterACalm) {
  ShortageTimer timer;
  BatchClock::time_point now;
  const auto seconds_to_expiry = [&] {
    timer.MarkShortage(now);
    const BatchClock::time_point start = now;
    while (!timer.TakeExpiry(now)) now += seconds(1);
    return (now - start) / seconds(1);
  };
  for (const int wait : {2, 4, 8, 16, 32, 32}) EXPECT_EQ(seconds_to_expiry(), wait);
  now += seconds(32);
  EXPECT_EQ(seconds_to_expiry(), 2);
}

TEST(Memory, FailsAWholeQueueAfterOneTimeoutAndThenRecovers) {
  Harness harness;
  harness.engine.capacity = 0;
  for (int seed = 0; seed < 20; ++seed) harness.Add(MakeRequest(10, 5, seed));
  harness.Run(seconds(6));
  for (const Client& client : harness.clients) EXPECT_EQ(client.reason(), EndReason::kOutOfMemory);

  const Client& next = harness.Add(MakeRequest(10, 5));
  harness.Run(seconds(1));
  harness.engine.capacity = 1000;
  harness.Finish();
  EXPECT_EQ(next.reason(), EndReason::kLength);
}

TEST(Stall, PausesAStreamAndResumesItWithoutRecomputing) {
  Harness harness;
  Client& client = harness.Add(MakeRequest(5, 100));
  client.reading = false;
  harness.Run(seconds(59));
  EXPECT_LE(harness.scheduler.counters().generated_tokens, Harness::kOutboxCapacity + 2);
  EXPECT_EQ(harness.scheduler.counters().running, 0);
  client.reading = true;
  harness.Finish();
  EXPECT_EQ(client.reason(), EndReason::kLength);
  EXPECT_EQ(harness.engine.steps.size(), 100);
}

TEST(Stall, GivesUpItsPlaceAndIsCancelledInTime) {
  Harness harness(FakeEngine::kLimits, {.max_batch = 1});
  Client& stalled = harness.Add(MakeRequest(5, 100));
  stalled.reading = false;
  const Client& next = harness.Add(MakeRequest(5, 20));
  harness.Run(50);
  EXPECT_EQ(next.reason(), EndReason::kLength);
  harness.Run(seconds(60));
  stalled.Read();
  EXPECT_EQ(stalled.reason(), EndReason::kStalled);
  harness.Finish();
}

TEST(Stall, IsPreemptedBeforeYoungerSequences) {
  Harness harness;
  harness.engine.capacity = 200;
  Client& stalled = harness.Add(MakeRequest(100, 50));
  stalled.reading = false;
  const Client& younger = harness.Add(MakeRequest(5, 150));
  harness.Run(200);
  EXPECT_EQ(younger.reason(), EndReason::kLength);
  stalled.reading = true;
  harness.Finish();
  EXPECT_EQ(harness.scheduler.counters().preemptions, 1);
}

TEST(Trim, ComesOnceThreeSecondsAfterGoingIdle) {
  Harness harness;
  harness.Add(MakeRequest(1, 1));
  harness.Finish();
  EXPECT_GT(harness.sleep, milliseconds(2900));
  EXPECT_LE(harness.sleep, seconds(3));
  harness.Run(milliseconds(2900));
  EXPECT_EQ(harness.engine.trims, 0);
  harness.Run(seconds(20));
  EXPECT_EQ(harness.engine.trims, 1);
  EXPECT_GT(harness.sleep, seconds(60));
}

TEST(Trim, ComesBetweenStepsOnceLoadHasFallen) {
  Harness harness(LongContextLimits());
  const Client& steady = harness.Add(MakeRequest(5, 1000));
  harness.Add(MakeRequest(3000, 1));
  harness.Run(seconds(4));
  EXPECT_EQ(harness.engine.trims, 0);
  harness.Run(seconds(5));
  EXPECT_EQ(harness.engine.trims, 1);
  EXPECT_FALSE(steady.ending.has_value());
  harness.Finish();
}

}  // namespace
}  // namespace spillway
