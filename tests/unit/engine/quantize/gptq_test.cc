#include <cmath>

#include "tests/unit/engine/quantize/calibration_case.h"
#include "tests/unit/support/device_test.h"

namespace spillway {
namespace {

// By Gauss-Jordan elimination, which needs no pivoting for a positive definite matrix.
Doubles Inverse(Doubles matrix) {
  const size_t size = matrix.size();
  for (size_t k = 0; k < size; ++k) {
    const double pivot = std::exchange(matrix[k][k], 1);
    double* chosen = matrix[k].data();
    for (size_t j = 0; j < size; ++j) chosen[j] /= pivot;
    for (size_t i = 0; i < size; ++i) {
      if (i == k) continue;
      double* row = matrix[i].data();
      const double factor = std::exchange(row[k], 0);
      for (size_t j = 0; j < size; ++j) row[j] -= factor * chosen[j];
    }
  }
  return matrix;
}

// The upper triangular U of matrix = U^T U.
Doubles UpperCholesky(Doubles matrix) {
  const size_t size = matrix.size();
  for (size_t k = 0; k < size; ++k) {
    double* chosen = matrix[k].data();
    const double root = std::sqrt(chosen[k]);
    for (size_t j = k; j < size; ++j) chosen[j] /= root;
    for (size_t i = k + 1; i < size; ++i) {
      double* row = matrix[i].data();
      for (size_t j = i; j < size; ++j) row[j] -= chosen[i] * chosen[j];
    }
  }
  return matrix;
}

// Follows the paper's algorithm, with the inverse Hessian, in float64. A near tie that falls the
// other way would change all later codes, so it goes on from the result's choices, and checks each.
void ExpectThePapersChoices(const DenseMatrix& dense, const Doubles& hessian, double damping,
                            const QuantizedMatrix& result) {
  const int inputs = dense.inputs;
  const auto input_at = [&](int place) {
    return result.input_order.empty() ? place : result.input_order[place];
  };
  double mean = 0;
  for (int k = 0; k < inputs; ++k) mean += hessian[k][k] / inputs;
  Doubles damped = hessian;
  for (int p = 0; p < inputs; ++p) {
    for (int q = 0; q < inputs; ++q) damped[p][q] = hessian[input_at(p)][input_at(q)];
    damped[p][p] += damping * mean;
  }
  const Doubles factor = UpperCholesky(Inverse(damped));
  const Doubles original = ValuesOf(dense);
  const double top = (1 << result.bits) - 1;
  const int size = result.group_size;
  for (int output = 0; output < dense.outputs; ++output) {
    std::vector<double> weights(inputs);
    for (int p = 0; p < inputs; ++p) weights[p] = original[output][input_at(p)];
    std::vector<double> at_last_block;  // the paper's updates reach later weights a block at a time
    for (int p = 0; p < inputs; ++p) {
      if (p % (std::max(1, 128 / size) * size) == 0) at_last_block = weights;
      const double scale = result.scales[p / size * dense.outputs + output];
      const double zero = result.zeros[p / size * dense.outputs + output];
      if (p % size == 0) {
        const auto [least, most] =
            std::ranges::minmax(std::span(at_last_block).subspan(p, std::min(size, inputs - p)));
        ASSERT_NEAR(scale * top, std::max(most, 0.0) - std::min(least, 0.0), 2e-4) << p;
        ASSERT_NEAR(zero * scale, -std::min(least, 0.0), 0.5 * scale + 2e-4) << p;
      }
      const double level = (result.code(input_at(p), output) - zero) * scale;
      ASSERT_NEAR(level, std::clamp(weights[p], -zero * scale, (top - zero) * scale),
                  0.5 * scale + 2e-4)
          << "output " << output << ", place " << p;
      const double error = (weights[p] - level) / factor[p][p];
      for (int later = p + 1; later < inputs; ++later) weights[later] -= error * factor[p][later];
    }
  }
}

class GptqTest : public DeviceTest {
 protected:
  [[nodiscard]] GptqResult Run(const Unquantized& source, const CalibrationCase& inputs,
                               const GptqSettings& settings = {}) const {
    return QuantizeByGptq(device(), {&source, 1}, inputs.Gather(device()), settings).value();
  }
};

TEST_P(GptqTest, MakesThePapersChoices) {
  struct Case {
    int outputs, inputs;
    Precision precision;
    bool act_order;
  };
  Random random(1);
  for (const Case& test : std::vector<Case>{{33, 300, {4, 128}, false},
                                            {5, 270, {3, 32}, true},
                                            {9, 203, {2, 48}, false},
                                            {3, 350, {4, 150}, true},
                                            {4, 141, {8, kOneGroup}, true},
                                            {600, 20, {4, 7}, false},
                                            {1, 1, {4, 128}, true}}) {
    SCOPED_TRACE(fmt::format("{} inputs in groups of {}", test.inputs, test.precision.group_size));
    const CalibrationCase inputs(random, 200, test.inputs);
    const Unquantized source = {
        RandomWeights(random, test.outputs, test.inputs), test.precision, {DType::kF32}};
    const GptqResult result = Run(source, inputs, {.act_order = test.act_order});
    const QuantizedMatrix& matrix = result.matrices[0].matrix;
    const Doubles hessian = inputs.Hessian();
    EXPECT_EQ(result.damping, 0.01);
    EXPECT_EQ(matrix.input_order.empty(), !test.act_order || test.inputs == 1);
    EXPECT_TRUE(std::ranges::is_sorted(matrix.input_order, std::greater(), [&](int input) {
      return static_cast<float>(hessian[input][input]);
    }));
    ExpectThePapersChoices(source.matrix, hessian, 0.01, matrix);
  }
}

TEST_P(GptqTest, BeatsRoundingForEveryReaderAndReportsItsError) {
  Random random(2);
  const CalibrationCase inputs(random, 300, 160);
  const std::vector<Unquantized> readers = {
      {RandomWeights(random, 20, 160, DType::kF16), {2, 16}, {.min_zero = 1}},
      {RandomWeights(random, 31, 160, DType::kBF16), {3, 50}, {.scale_type = DType::kBF16}},
      {RandomWeights(random, 150, 160), {4, 128}, {.symmetric = true}},
      {RandomWeights(random, 8, 160), {8, kOneGroup}}};
  const GptqResult result =
      QuantizeByGptq(device(), readers, inputs.Gather(device()), {.act_order = true}).value();
  ASSERT_EQ(result.matrices.size(), readers.size());
  for (size_t i = 0; i < readers.size(); ++i) {
    const Doubles weights = ValuesOf(readers[i].matrix);
    const Matrix rounded = QuantizeByRounding(device(), readers[i]).value().matrix;
    const double error = inputs.OutputError(weights, ValuesOf(result.matrices[i].matrix));
    EXPECT_LT(error, 0.6 * inputs.OutputError(weights, ValuesOf(rounded))) << i;
    // Up to 64 outputs are all measured.
    EXPECT_NEAR(result.matrices[i].output_error.value() / error, 1, i == 2 ? 0.15 : 1e-3) << i;
  }
}

TEST_P(GptqTest, DampsASingularHessianMore) {
  Random random(3);
  const CalibrationCase inputs(random, 10, 140);
  const Unquantized source = {RandomWeights(random, 6, 140), {4, 32}};
  const Doubles weights = ValuesOf(source.matrix);
  const Matrix rounded = QuantizeByRounding(device(), source).value().matrix;
  for (const double damping : {0.0, 1e-12}) {
    const GptqResult result = Run(source, inputs, {.damping = damping});
    EXPECT_GT(result.damping, damping);
    EXPECT_LE(result.damping, 0.01);
    EXPECT_LT(inputs.OutputError(weights, ValuesOf(result.matrices[0].matrix)),
              inputs.OutputError(weights, ValuesOf(rounded)));
  }
}

TEST_P(GptqTest, RoundsTheWeightsOfDeadInputs) {
  Random random(4);
  CalibrationCase inputs(random, 100, 40);
  for (int token = 0; token < 100; ++token) inputs.values[token * 40 + 17] = 0;
  const Unquantized source = {RandomWeights(random, 12, 40), {4, 40}};
  const GptqResult result = Run(source, inputs, {.damping = 0});
  EXPECT_EQ(result.damping, 0);
  const Doubles rounded = ValuesOf(QuantizeByRounding(device(), source).value().matrix);
  const Doubles quantized = ValuesOf(result.matrices[0].matrix);
  for (int output = 0; output < 12; ++output) EXPECT_EQ(quantized[output][17], rounded[output][17]);

  const GptqResult unseen = Run(source, CalibrationCase(random, 0, 40), {.act_order = true});
  EXPECT_EQ(ValuesOf(unseen.matrices[0].matrix), rounded);
  EXPECT_FALSE(unseen.matrices[0].output_error.has_value());
}

INSTANTIATE_TEST_SUITE_P(, GptqTest, testing::ValuesIn(SolverTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
