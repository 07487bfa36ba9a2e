#include <gtest/gtest.h>

#include <thread>

#include "tests/unit/server/batcher/harness.h"

namespace spillway {
namespace {

TEST(Constraints, MasksThatComeWithinAStepCostNothing) {
  Harness harness;
  harness.Add(MakeRequest(10, 50), /*constrained=*/true);
  harness.Finish();
  EXPECT_EQ(harness.scheduler.counters().late_masks, 0);
  EXPECT_EQ(harness.engine.steps.size(), 50);
  EXPECT_EQ(std::ranges::count(harness.engine.steps, true, &FakeEngine::Step::overlapped), 49);
}

TEST(Constraints, ASilentGrammarHoldsUpOnlyItsOwnSequence) {
  Harness harness;
  Client& constrained = harness.Add(MakeRequest(10, 50), /*constrained=*/true);
  const Client& plain = harness.Add(MakeRequest(10, 50, 1));
  harness.Run(10);
  constrained.grammar.value().answering = false;
  const size_t before = plain.tokens.size();
  harness.Run(30);
  EXPECT_EQ(plain.tokens.size(), before + 30);
  EXPECT_LE(constrained.tokens.size(), 10);
  EXPECT_EQ(harness.scheduler.counters().late_masks, 1);
  EXPECT_EQ(harness.engine.steps.back().sequences, 1);
  constrained.grammar.value().answering = true;
  harness.Finish();
  EXPECT_EQ(constrained.tokens.size(), 50);
}

constexpr EngineLimits kRecurrent = FakeEngine::LimitsWith(0, /*state_tokens=*/20);

TEST(Constraints, WithStatesAConstrainedSequenceIsInEveryStep) {
  Harness harness(kRecurrent);
  harness.Add(MakeRequest(4, 50), /*constrained=*/true).grammar.value().Answer();
  harness.Add(MakeRequest(4, 50, 1));
  harness.Finish();
  EXPECT_EQ(harness.engine.steps.size(), 50);
}

TEST(Constraints, WithStatesFreeDrawsKeepStepsOverlapping) {
  Harness harness(kRecurrent);
  FakeGrammar& grammar = harness.Add(MakeRequest(4, 50), /*constrained=*/true).grammar.value();
  grammar.answering = false;
  grammar.constraint->SetFreeDraws(30);
  harness.Run(60);
  EXPECT_EQ(grammar.heard->size(), 30);
  EXPECT_EQ(std::ranges::count(harness.engine.steps, true, &FakeEngine::Step::overlapped), 29);
  EXPECT_EQ(harness.scheduler.counters().late_masks, 0);
}

TEST(Constraints, WithStatesASilentGrammarIsWaitedForOnce) {
  Harness harness(kRecurrent);
  Client& constrained = harness.Add(MakeRequest(10, 50), /*constrained=*/true);
  const Client& plain = harness.Add(MakeRequest(10, 50, 1));
  harness.Run(10);
  constrained.grammar.value().answering = false;
  const size_t before = plain.tokens.size();
  harness.Run(30);
  EXPECT_GE(plain.tokens.size(), before + 26);
  constrained.grammar.value().answering = true;
  harness.Finish();
}

TEST(Constraints, AMaskIsInPlaceOnceItIsCounted) {
  constexpr int kMasks = 200;
  const std::vector<uint32_t> mask(1 << 16, 1);
  std::vector<uint32_t> target(mask.size() + 1);
  TokenConstraint constraint([](int32_t) {});
  constraint.WriteTo(target);
  const std::jthread worker([&] {
    for (int i = 0; i < kMasks; ++i) constraint.SetMask(mask);
  });
  for (int counted = 0; counted < kMasks;) {
    counted = constraint.masks_given();
    ASSERT_GE(std::atomic_ref(target.front()).load(), counted);
  }
}

TEST(Constraints, ASequenceThatWaitsForItsMaskCanBeCancelled) {
  Harness harness;
  Client& constrained = harness.Add(MakeRequest(10, 50), /*constrained=*/true);
  constrained.grammar.value().answering = false;
  harness.Run(5);
  EXPECT_TRUE(harness.engine.steps.empty());
  constrained.outbox->Cancel();
  harness.Finish();
  EXPECT_EQ(constrained.reason(), EndReason::kCancelled);
}

}  // namespace
}  // namespace spillway
