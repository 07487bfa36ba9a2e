#include <cmath>
#include <limits>
#include <random>

#include "engine/quantize/methods/methods.h"
#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

using testing::HasSubstr;

Matrix DenseFrom(const std::vector<float>& values, int inputs) {
  const auto held = std::make_shared<std::vector<float>>(values);
  return DenseMatrix{static_cast<int>(values.size()) / inputs, inputs, DType::kF32,
                     std::shared_ptr<const void>(held, held->data())};
}

std::vector<float> HeavyTailed(std::mt19937& random, int count, float scale) {
  std::student_t_distribution<float> distribution(4);
  std::vector<float> values(count);
  for (float& value : values) value = scale * distribution(random);
  return values;
}

// The least total absolute error among the zero points of the method's first `rounds`, written
// plainly and in doubles. One round is round-to-nearest.
double PlainHqqError(std::span<const float> group, int bits, int rounds) {
  const double top = (1 << bits) - 1;
  const double least = std::min(0.0F, std::ranges::min(group));
  const double step = (std::max(0.0F, std::ranges::max(group)) - least) / top;
  double zero = std::round(-least / step);
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < rounds; ++round) {
    const double beta = 10 * std::pow(1.01, round);
    double total = 0;
    double next_zero = 0;
    for (const double weight : group) {
      const double code = std::clamp(std::round(weight / step + zero), 0.0, top);
      const double error = weight - (code - zero) * step;
      const double kept = std::max(0.0, std::abs(error) - std::pow(std::abs(error), -0.3) / beta);
      next_zero += code - (weight - std::copysign(kept, error)) / step;
      total += std::abs(error);
    }
    best = std::min(best, total);
    zero = next_zero / static_cast<double>(group.size());
  }
  return best;
}

double AbsoluteError(std::span<const float> left, std::span<const float> right) {
  double total = 0;
  for (size_t i = 0; i < left.size(); ++i) total += std::abs(left[i] - right[i]);
  return total;
}

TEST(Hqq, MatchesThePlainMethodAndBeatsRounding) {
  std::mt19937 random(13);
  for (int bits = 2; bits <= 8; ++bits) {
    // The second scale makes steps coarse enough to hold outliers.
    for (const float scale : {0.02F, 0.3F * static_cast<float>(1 << bits)}) {
      const std::vector<float> weights = HeavyTailed(random, 64 * 200, scale);
      double plain = 0;
      double rounded = 0;
      for (size_t first = 0; first < weights.size(); first += 64) {
        plain += PlainHqqError({&weights[first], 64}, bits, 20);
        rounded += PlainHqqError({&weights[first], 64}, bits, 1);
      }
      const auto quantized = QuantizeHqqOnCpu(DenseFrom(weights, 640), bits, 64);
      const double error = AbsoluteError(weights, Decoded(quantized.value()));
      EXPECT_NEAR(error / plain, 1, 0.001) << bits << " bits, scale " << scale;
      EXPECT_LT(error / rounded, 0.99) << bits << " bits, scale " << scale;
    }
  }
}

TEST(Hqq, IsNoWorseThanRoundingInAnyGroupOfAnyShape) {
  std::mt19937 random(14);
  for (int trial = 0; trial < 140; ++trial) {
    const int bits = 2 + trial % 7;
    const int inputs = 1 + static_cast<int>(random() % 200);
    const int group_size = 1 + static_cast<int>(random() % 100);
    const std::vector<float> weights = HeavyTailed(random, 3 * inputs, 0.05F);
    const auto decoded =
        Decoded(QuantizeHqqOnCpu(DenseFrom(weights, inputs), bits, group_size).value());
    for (int first = 0; first < 3 * inputs;) {
      const size_t count = std::min(group_size, inputs - first % inputs);
      const std::span group(&weights[first], count);
      ASSERT_LE(AbsoluteError(group, {&decoded[first], count}),
                PlainHqqError(group, bits, 1) + 1e-5)
          << trial;
      first += static_cast<int>(count);
    }
  }
}

TEST(Hqq, KeepsConstantGroupsAndRefusesNonFiniteWeights) {
  for (const float value : {0.0F, 0.375F, -3.0F, 1e-42F}) {
    const auto quantized = QuantizeHqqOnCpu(DenseFrom(std::vector(64, value), 64), 4, 64);
    EXPECT_THAT(Decoded(quantized.value()), testing::Each(testing::FloatNear(value, 1e-6F)));
  }
  for (const float value : {std::nanf(""), -std::numeric_limits<float>::infinity()}) {
    std::vector<float> weights(64, 1);
    weights[9] = value;
    EXPECT_THAT(Complaint(QuantizeHqqOnCpu(DenseFrom(weights, 64), 4, 64)), HasSubstr("infinite"));
  }
}

}  // namespace
}  // namespace spillway
