#include <cmath>

#include "engine/quantize/methods/methods.h"
#include "tests/unit/engine/quantize/calibration_case.h"
#include "tests/unit/support/device_test.h"

namespace spillway {
namespace {

bool IsStorableIn(DType dtype, float value) {
  float stored = 0;
  float read = 0;
  FromFloats(&value, 1, dtype, &stored);
  ToFloats(dtype, &stored, 1, &read);
  return read == value;
}

// The first outputs hold the edge cases that quantizers tend to get wrong.
DenseMatrix AwkwardWeights(Random& random, int outputs, int inputs, DType dtype) {
  std::vector<float> values = random.Normals(static_cast<size_t>(outputs) * inputs, 0.05F);
  for (int k = 0; k < inputs; ++k) {
    const float value = values[k];
    const std::array kinds = {0.0F,         0.375F,        -3.0F,         std::abs(value),
                              value - 0.5F, value * 1e-4F, value * 1e-7F, value * 1e-38F,
                              value * 1e4F, value + 0.16F};
    for (int n = 0; n < std::min<int>(outputs, kinds.size()); ++n)
      values[n * inputs + k] = kinds[n];
  }
  return MakeDense(outputs, inputs, dtype, values);
}

void ExpectNearestLevels(const Unquantized& source, const QuantizedMatrix& result) {
  const Doubles weights = ValuesOf(source.matrix);
  const Doubles levels = ValuesOf(result);
  const GridRules& rules = source.rules;
  const int top = (1 << result.bits) - 1;
  for (int output = 0; output < result.outputs; ++output) {
    for (int group = 0; group < result.groups(); ++group) {
      const float scale = result.scales[group * result.outputs + output];
      const float zero = result.zeros[group * result.outputs + output];
      ASSERT_TRUE(scale > 0 && IsStorableIn(rules.scale_type, scale)) << scale;
      ASSERT_TRUE(zero == std::round(zero) && zero >= rules.min_zero && zero <= top) << zero;
      ASSERT_TRUE(!rules.symmetric || zero == (top + 1) / 2.0F) << zero;
      double least = 0;
      double most = 0;
      const int first = group * result.group_size;
      for (int k = first; k < std::min(result.inputs, first + result.group_size); ++k) {
        ASSERT_NEAR(levels[output][k], weights[output][k], 0.5001 * scale) << output << ", " << k;
        least = std::min(least, weights[output][k]);
        most = std::max(most, weights[output][k]);
      }
      const double range = rules.symmetric ? 2 * std::max(-least, most) : most - least;
      const double needed = range / (zero == 1 ? top - rules.min_zero : top);
      if (range > 1e-20) {
        ASSERT_LE(scale, 1.008 * needed + 0x1p-24) << output << ", " << group;
      }
    }
  }
}

double AbsoluteDifference(const Doubles& left, const Doubles& right) {
  double total = 0;
  for (size_t row = 0; row < left.size(); ++row) {
    for (size_t k = 0; k < left[row].size(); ++k) total += std::abs(left[row][k] - right[row][k]);
  }
  return total;
}

class RoundingTest : public DeviceTest {};

TEST_P(RoundingTest, FindsTheNearestOfLevelsThatTheFormatCanStore) {
  Random random(8);
  for (int trial = 0; trial < 72; ++trial) {
    SCOPED_TRACE(trial);
    const int inputs = 1 + random.Below(150);
    const Unquantized source = {
        AwkwardWeights(random, 1 + random.Below(70), inputs, static_cast<DType>(random.Below(3))),
        {std::array{2, 3, 4, 8}[trial % 4], trial % 7 == 0 ? kOneGroup : 1 + random.Below(100)},
        {static_cast<DType>(trial % 3), trial % 5 == 0, random.Below(2)}};
    ExpectNearestLevels(source, QuantizeByRounding(device(), source).value().matrix);
  }
}

TEST_P(RoundingTest, JoinsSlabsOfOutputs) {
  Random random(9);
  const int inputs = device().info().is_gpu() ? 33000 : 520;
  const Unquantized source = {RandomWeights(random, 1030, inputs, DType::kF16), {3, 128}};
  ExpectNearestLevels(source, QuantizeByRounding(device(), source).value().matrix);
}

// hqq_test.cc compares QuantizeHqqOnCpu with a float64 implementation.
TEST_P(RoundingTest, HqqHasTheSameErrorAsAtLoadAndBeatsRounding) {
  Random random(10);
  for (const int bits : {2, 3, 4, 8}) {
    for (const float deviation : {0.02F, 0.3F * static_cast<float>(1 << bits)}) {
      const DenseMatrix dense = MakeDense(50, 192, DType::kF32, random.Normals(9600, deviation));
      const Doubles weights = ValuesOf(dense);
      const auto error_of = [&](const Matrix& matrix) {
        return AbsoluteDifference(weights, ValuesOf(matrix));
      };
      const Unquantized source = {dense, {bits, 64}, {DType::kF32}};
      const double error = error_of(QuantizeByHqq(device(), source).value().matrix);
      EXPECT_NEAR(error / error_of(QuantizeHqqOnCpu(dense, bits, 64).value()), 1, 1e-3);
      EXPECT_LT(error / error_of(QuantizeByRounding(device(), source).value().matrix), 0.99);
    }
  }
}

TEST_P(RoundingTest, HqqChoosesCodesForTheLevelsAsStored) {
  Random random(11);
  for (int trial = 0; trial < 8; ++trial) {
    const DType type = trial < 4 ? DType::kF16 : DType::kBF16;
    const Unquantized source = {AwkwardWeights(random, 20, 96, DType::kF32),
                                {std::array{2, 3, 4, 8}[trial % 4], 32},
                                {type}};
    const QuantizedMatrix result = QuantizeByHqq(device(), source).value().matrix;
    const Doubles weights = ValuesOf(source.matrix);
    const double top = (1 << result.bits) - 1;
    for (int i = 0; i < 20 * 96; ++i) {
      const int output = i % 20;
      const int input = i / 20;
      const float scale = result.scales[input / 32 * 20 + output];
      const float zero = result.zeros[input / 32 * 20 + output];
      ASSERT_TRUE(IsStorableIn(type, scale) && IsStorableIn(type, zero)) << scale << ", " << zero;
      const double place = weights[output][input] / scale + zero;
      ASSERT_NEAR(result.code(input, output), std::clamp(place, 0.0, top), 0.5001);
      ASSERT_NEAR(place, top / 2, top / 2 + 2);
    }
  }
}

TEST_P(RoundingTest, HqqGroupsRunOnFromOneOutputToTheNext) {
  Random random(12);
  for (const auto& [bits, inputs, size] : {std::array{3, 72, 48}, {4, 20, 64}, {8, 7, 16}}) {
    const DenseMatrix dense = RandomWeights(random, 32, inputs, DType::kBF16);
    const DenseMatrix flat = {32 * inputs / size, size, dense.dtype, dense.values};
    const QuantizedMatrix result = QuantizeByHqq(device(), {dense, {bits, size}}).value().matrix;
    EXPECT_EQ(result.group_size, std::gcd(inputs, size));
    const Doubles actual = ValuesOf(result);
    const Doubles expected = ValuesOf(QuantizeByHqq(device(), {flat, {bits, size}}).value().matrix);
    for (int i = 0; i < 32 * inputs; ++i) {
      ASSERT_EQ(actual[i / inputs][i % inputs], expected[i / size][i % size]) << i;
    }
  }
  EXPECT_TRUE(absl::IsInvalidArgument(
      QuantizeByHqq(device(), {RandomWeights(random, 3, 10), {4, 4}}).status()));
}

TEST_P(RoundingTest, EveryMethodRefusesWhatIsNotFiniteOrTooLarge) {
  Random random(13);
  CalibrationCase inputs(random, 20, 150);
  const auto refusals = [&](const Unquantized& source) {
    const InputStatistics statistics = inputs.Gather(device());
    return std::ranges::count_if(
        std::array{QuantizeByRounding(device(), source).status(),
                   QuantizeByHqq(device(), source).status(),
                   QuantizeByGptq(device(), {&source, 1}, statistics, {}).status(),
                   QuantizeByAwq(device(), source, statistics, true).status(),
                   SearchAwqScales(device(), {&source, 1}, statistics).status()},
        absl::IsInvalidArgument);
  };
  std::vector<float> values = random.Normals(600);
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    values[299] = bad;
    for (const bool symmetric : {false, true}) {
      EXPECT_EQ(
          refusals({MakeDense(4, 150, DType::kBF16, values), {4, 50}, {.symmetric = symmetric}}),
          5);
    }
  }
  values[299] = 1e7F;
  const DenseMatrix large = MakeDense(4, 150, DType::kF32, values);
  EXPECT_EQ(refusals({large, {4, 50}}), 4);  // the search stores no scales
  EXPECT_EQ(refusals({large, {4, 50}, {DType::kBF16}}), 0);
  for (const float bad : {NAN, INFINITY, 1e30F}) {
    inputs.values[777] = bad;
    EXPECT_EQ(refusals({large, {4, 50}, {DType::kBF16}}), 3);  // those that calibrate
  }
}

INSTANTIATE_TEST_SUITE_P(, RoundingTest, testing::ValuesIn(SolverTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
