#include <cmath>

#include "tests/unit/engine/quantize/calibration_case.h"
#include "tests/unit/support/device_test.h"

namespace spillway {
namespace {

// Rounds one group in float64, after clipping it to this share of its largest magnitude.
void RoundPlainly(std::span<double> group, int bits, double reach = 1) {
  const auto [lowest, highest] = std::ranges::minmax(group);
  const double limit = reach * std::max(-lowest, highest);
  const double least = std::clamp(lowest, -limit, 0.0);
  const double top = (1 << bits) - 1;
  const double scale = (std::clamp(highest, 0.0, limit) - least) / top;
  const double zero = std::round(-least / scale - 1e-9);  // ties go down
  for (double& weight : group) {
    weight = (std::clamp(std::round(weight / scale) + zero, 0.0, top) - zero) * scale;
  }
}

// The weights that result from scaling by `factors`, rounding, and scaling back.
Doubles RoundedWith(Doubles weights, const std::vector<float>& factors, Precision precision) {
  for (std::vector<double>& row : weights) {
    for (size_t k = 0; k < row.size(); ++k) row[k] *= factors[k];
    for (size_t first = 0; first < row.size(); first += precision.group_size) {
      const size_t count = std::min<size_t>(precision.group_size, row.size() - first);
      RoundPlainly({&row[first], count}, precision.bits);
    }
    for (size_t k = 0; k < row.size(); ++k) row[k] /= factors[k];
  }
  return weights;
}

// The squared error in an output from the inputs that `levels` stands for, starting at `first`.
double GroupError(const Doubles& hessian, const std::vector<double>& weights, size_t first,
                  std::span<const double> levels) {
  double sum = 0;
  for (size_t i = 0; i < levels.size(); ++i) {
    const double* row = &hessian[first + i][first];
    for (size_t j = 0; j < levels.size(); ++j) {
      sum += (weights[first + i] - levels[i]) * row[j] * (weights[first + j] - levels[j]);
    }
  }
  return sum;
}

class AwqTest : public DeviceTest {};

TEST_P(AwqTest, FindsFactorsAsGoodAsThePapersSearch) {
  Random random(5);
  constexpr int kInputs = 100;
  const CalibrationCase inputs(random, 60, kInputs);
  const InputStatistics statistics = inputs.Gather(device());
  std::vector<double> magnitudes(kInputs);
  for (size_t i = 0; i < inputs.values.size(); ++i) {
    magnitudes[i % kInputs] += std::abs(inputs.values[i]);
  }
  for (const Precision precision : {Precision{2, 16}, {3, 37}, {4, 128}, {8, 50}}) {
    const std::vector<Unquantized> readers = {
        {RandomWeights(random, 17, kInputs, DType::kBF16), precision, {DType::kF32}},
        {RandomWeights(random, 9, kInputs), precision, {DType::kF32}}};
    Doubles weights = ValuesOf(readers[0].matrix);
    std::ranges::copy(ValuesOf(readers[1].matrix), std::back_inserter(weights));
    const auto error_with = [&](const std::vector<float>& factors) {
      return inputs.OutputError(weights, RoundedWith(weights, factors, precision));
    };
    std::vector<double> errors;
    for (int step = 0; step < 20; ++step) {
      std::vector<float> factors(kInputs);
      for (int k = 0; k < kInputs; ++k) factors[k] = std::pow(magnitudes[k], step / 20.0);
      errors.push_back(error_with(factors));
    }
    const double error = error_with(SearchAwqScales(device(), readers, statistics).value());
    EXPECT_LT(error, 1.002 * std::ranges::min(errors)) << precision.bits;
    EXPECT_LT(error, 0.8 * errors[0]) << precision.bits;
  }
}

TEST_P(AwqTest, KeepsFactorsTiedAndModerate) {
  Random random(6);
  CalibrationCase inputs(random, 50, 48);
  for (int token = 0; token < 50; ++token) {
    for (const int dead : {3, 19, 35}) inputs.values[token * 48 + dead] = 0;
    inputs.values[token * 48 + 8] *= 1e6F;
  }
  const std::vector<Unquantized> readers = {{RandomWeights(random, 700, 48), {4, 16}},
                                            {RandomWeights(random, 5, 48), {2, 24}}};
  std::vector<int> ties(48);
  for (int k = 0; k < 48; ++k) ties[k] = 1000 - k % 16;
  const auto factors = SearchAwqScales(device(), readers, inputs.Gather(device()), ties).value();
  for (int k = 0; k < 48; ++k) {
    EXPECT_EQ(factors[k], factors[k % 16]);
    EXPECT_TRUE(factors[k] >= 1.0F / 32 && factors[k] <= 32) << factors[k];
  }
  EXPECT_GT(factors[8], 2 * factors[3]);

  const InputStatistics unseen = InputStatistics::Create(device(), 48).value();
  EXPECT_EQ(SearchAwqScales(device(), readers, unseen).value(), std::vector<float>(48, 1));
}

TEST_P(AwqTest, ClipsEachGroupAsFarAsIsBest) {
  Random random(7);
  constexpr size_t kInputs = 230;
  const CalibrationCase inputs(random, 80, kInputs);
  const InputStatistics statistics = inputs.Gather(device());
  const Doubles hessian = inputs.Hessian();
  for (const Precision precision : {Precision{2, 13}, {3, 200}, {4, 64}, {4, kOneGroup}}) {
    const Unquantized source = {RandomWeights(random, 7, kInputs), precision, {DType::kF32}};
    const Quantized clipped = QuantizeByAwq(device(), source, statistics, true).value();
    const Doubles weights = ValuesOf(source.matrix);
    const Doubles levels = ValuesOf(clipped.matrix);
    const size_t size = clipped.matrix.group_size;
    for (size_t output = 0; output < weights.size(); ++output) {
      for (size_t first = 0; first < kInputs; first += size) {
        const size_t count = std::min(size, kInputs - first);
        double least = INFINITY;
        for (int step = 0; step < 10; ++step) {
          std::vector<double> group(&weights[output][first], &weights[output][first] + count);
          RoundPlainly(group, precision.bits, 1 - step / 20.0);
          least = std::min(least, GroupError(hessian, weights[output], first, group));
        }
        ASSERT_NEAR(GroupError(hessian, weights[output], first, {&levels[output][first], count}),
                    least, 1e-3 * least);
      }
    }
    EXPECT_NEAR(clipped.output_error.value() / inputs.OutputError(weights, levels), 1, 1e-3);
    EXPECT_EQ(ValuesOf(QuantizeByAwq(device(), source, statistics, false).value().matrix),
              ValuesOf(QuantizeByRounding(device(), source).value().matrix));
  }
}

INSTANTIATE_TEST_SUITE_P(, AwqTest, testing::ValuesIn(SolverTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
