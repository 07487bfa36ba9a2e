#include <cmath>
#include <limits>

#include "tests/unit/kernels/ops/delta_net/delta_net_case.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

constexpr DeltaShape kQwenDelta = {16, 32, 128, 128, 4};
constexpr DeltaShape kSmallDelta = {2, 4, 32, 32, 4};
constexpr DeltaShape kOddDelta = {2, 6, 21, 37, 3};

class DeltaNetTest : public DeviceTest {
 protected:
  void ExpectReference(const DeltaCase& test) { ExpectReference(test, test); }

  void ExpectReference(const DeltaCase& test, const DeltaCase& on_reference) {
    const DeltaShape& shape = test.shape;
    SCOPED_TRACE(fmt::format("{} heads of {}, {} of {}, {} taps", shape.key_heads, shape.key_dim,
                             shape.value_heads, shape.value_dim, shape.conv_taps));
    const auto actual = RunDeltaCase(device(), test);
    const auto expected = RunDeltaCase(Oracle(), on_reference);
    for (int i = 0; std::cmp_less(i, expected.size()); ++i) {
      SCOPED_TRACE(fmt::format("sequence {}", i));
      const auto nans = std::ranges::count_if(expected[i], [](float x) { return std::isnan(x); });
      EXPECT_EQ(nans, i == test.broken_sequence ? std::ssize(expected[i]) : 0);
      // Outputs are about 1. S^T q has an error of a few roundings of 1, which the norm multiplies
      // by up to 1 / sqrt(epsilon), 100, and its weight and gate by up to 10.
      ExpectClose(actual[i], expected[i], shape.values(), test.output.dtype,
                  [](size_t) { return 2 * Roundoff(DType::kF32) * 1000; });
    }
  }
};

TEST_P(DeltaNetTest, MatchesAtFullSize) {
  ExpectReference({.shape = kQwenDelta, .steps = {{18, 1}, {1, 3}, {1, 1}}});
  ExpectReference({.shape = {1, 2, 128, 128, 4}, .steps = {{2100}, {1}}, .max_decay_rate = 0.01F});
}

TEST_P(DeltaNetTest, MatchesAtAnySize) {
  for (const DeltaShape& shape :
       {DeltaShape{1, 1, 1, 1, 1}, DeltaShape{3, 3, 1, 4, 2}, DeltaShape{1, 5, 33, 20, 8},
        kOddDelta, DeltaShape{1, 2, 127, 124, 5}, DeltaShape{1, 1, 129, 8, 7},
        DeltaShape{2, 2, 7, 255, 6},
        DeltaShape{1, 2, kMaxDeltaHeadDim, kMaxDeltaHeadDim, kMaxConvTaps}}) {
    ExpectReference({.shape = shape, .steps = {{1, 35, 2}, {1, 1, 9}, {3, 1, 1}, {1, 0, 1}}});
  }
}

TEST_P(DeltaNetTest, DoesNotDependOnHowTokensAreCut) {
  constexpr int kSequences = 3;
  constexpr int kTokens = 70;
  Random random(1);
  for (int taps = 1; taps <= kMaxConvTaps; ++taps) {
    DeltaCase whole = {.shape = taps % 3 == 0 ? kOddDelta : kSmallDelta,
                       .steps = {std::vector(kSequences, kTokens)}};
    whole.shape.conv_taps = taps;
    DeltaCase cut = {.shape = whole.shape};
    for (std::vector<int> left = whole.steps[0]; std::ranges::max(left) > 0;) {
      std::vector<int> step;
      for (int& tokens : left) {
        step.push_back(std::min(tokens, random.Below(random.Below(4) == 0 ? 40 : 4)));
        tokens -= step.back();
      }
      if (std::ranges::max(step) > 0) cut.steps.push_back(step);
    }
    ExpectReference(cut, whole);
  }
}

TEST_P(DeltaNetTest, MatchesWithAnyDecayOverALongPrompt) {
  for (const float rate : {0.0F, 0.01F, 16.0F, 1e4F}) {
    SCOPED_TRACE(rate);
    ExpectReference(
        {.shape = {1, 2, 32, 16, 4}, .steps = {{1100, 2}, {1, 1}}, .max_decay_rate = rate});
  }
}

TEST_P(DeltaNetTest, AppliesAnyActivation) {
  for (const Activation activation :
       {Activation::kNone, Activation::kGeluTanh, Activation::kGelu, Activation::kRelu}) {
    ExpectReference({.shape = kSmallDelta, .steps = {{5, 1}, {1, 2}}, .activation = activation});
  }
}

TEST_P(DeltaNetTest, WritesAnyTypeInAnyOrder) {
  for (const DeltaShape& shape : {kSmallDelta, kOddDelta}) {
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
      for (const bool scatter : {false, true}) {
        ExpectReference({.shape = shape,
                         .steps = {{4, 1}, {1, 3}},
                         .scatter_output = scatter,
                         .output = {dtype, 3}});
      }
    }
  }
}

TEST_P(DeltaNetTest, KeepsNanInItsOwnSequence) {
  for (const DeltaShape& shape : {kSmallDelta, kOddDelta}) {
    ExpectReference(
        {.shape = shape, .steps = {{5, 18, 3}, {1, 1, 1}, {2, 1, 17}}, .broken_sequence = 1});
  }
}

TEST_P(DeltaNetTest, ForgetsAStatesEarlierSequence) {
  for (const DeltaShape& shape : {kSmallDelta, kOddDelta}) {
    ExpectReference(
        {.shape = shape, .steps = {{1, 2, 9}, {1, 4, 1}, {1, 1, 1}}, .earlier_tokens = 6});
  }
}

TEST_P(DeltaNetTest, ReplaysAGraphForOtherSequences) {
  for (const DeltaShape& shape : {kSmallDelta, kOddDelta}) {
    ExpectReference({.shape = shape,
                     .steps = {{1, 1, 0}, {1, 0, 1}, {0, 1, 1}, {1, 1, 0}, {1, 1, 0}, {1, 0, 1}},
                     .replays = true});
    ExpectReference({.shape = shape, .steps = {{1, 5, 2}, {5, 2, 1}, {2, 1, 5}}, .replays = true});
  }
}

// The CPU flushes subnormal numbers to zero while it works, also on the caller's thread.
TEST_P(DeltaNetTest, LeavesTheCallersArithmeticAsItWas) {
  RunDeltaCase(device(), {.shape = {1, 1, 4, 4, 2}, .steps = {{2}}});
  const volatile float min_normal = std::numeric_limits<float>::min();
  EXPECT_GT(min_normal / 4, 0);
}

INSTANTIATE_TEST_SUITE_P(, DeltaNetTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
