#include "kernels/api/solver.h"

#include <cmath>

#include "tests/unit/engine/quantize/calibration_case.h"
#include "tests/unit/support/device_harness.h"
#include "tests/unit/support/device_test.h"

namespace spillway {
namespace {

// The op's pointers are filled in here. Strides are odd, and the operands end where memory does.
std::vector<float> SolverProduct(Device& device, GemmOp op, DType dtype) {
  Harness harness(device);
  Random random(op.rows + op.depth);
  const auto operand = [&](int width) {
    const int stride = width + (op.accumulate ? 3 : 0);
    return Rows{harness.Put(random.Normals((op.depth - 1) * stride + width), dtype), dtype, stride};
  };
  op.left = operand(op.rows);
  op.right = operand(op.columns);
  const Rows result =
      harness.Output(op.rows, op.columns, {.padding = 1},
                     op.accumulate ? random.Normals(op.rows * op.columns) : std::vector<float>());
  op.result = {static_cast<float*>(result.data), result.stride};
  device.solver()->Run(op);
  std::vector<float> values = harness.Get(result, op.rows, op.columns);
  for (int row = 0; op.lower_triangle && row < op.rows; ++row) {
    std::fill_n(values.begin() + row * op.columns + row + 1, op.columns - row - 1, 0.0F);
  }
  return values;
}

class SolverTest : public DeviceTest {};

TEST_P(SolverTest, MultipliesAsTheReferenceDoes) {
  int trial = 0;
  for (const GemmOp& op : std::vector<GemmOp>{
           {1, 1, 1},
           {7, 33, 5},
           {.rows = 130, .columns = 97, .depth = 259, .factor = -1, .accumulate = true},
           {.rows = 600, .columns = 590, .depth = 3},
           {.rows = 203, .columns = 203, .depth = 130, .accumulate = true, .lower_triangle = true},
           {.rows = 1100, .columns = 1100, .depth = 2, .lower_triangle = true},
           {.rows = 50, .columns = 40, .depth = 50, .block_size = 7},
           {.rows = 301, .columns = 33, .depth = 301, .accumulate = true, .block_size = 140},
           {.rows = 1030, .columns = 2, .depth = 1030, .block_size = 1024}}) {
    const auto dtype = static_cast<DType>(trial++ % 3);
    SCOPED_TRACE(fmt::format("{} by {} by {}", op.rows, op.columns, op.depth));
    ExpectClose(SolverProduct(device(), op, dtype), SolverProduct(Oracle(), op, dtype), op.columns,
                DType::kF32, [&](size_t /*i*/) { return 16 * op.depth * Roundoff(DType::kF32); });
  }
}

TEST_P(SolverTest, StatisticsSumInputsOfEveryType) {
  Random random(14);
  for (const auto& [tokens, width] : {std::pair{1, 1}, {300, 37}, {21, 256}}) {
    // Multiples of 1/8, which every type holds and every device sums exactly.
    CalibrationCase inputs(random, 3 * tokens, width);
    for (float& value : inputs.values) value = static_cast<float>(random.Below(65) - 32) / 8;
    std::vector<float> divisors(width);
    for (float& divisor : divisors) divisor = random.Below(2) == 0 ? 0.5F : -2.0F;

    Harness harness(device());
    InputStatistics statistics = InputStatistics::Create(device(), width).value();
    for (int part = 0; part < 3; ++part) {
      const auto first = inputs.values.begin() + part * tokens * width;
      const auto dtype = static_cast<DType>(part);
      statistics.Add({harness.Put({first, first + tokens * width}, dtype), dtype, width}, tokens);
      if (part == 0) {
        ASSERT_TRUE(statistics.Read().ok());
      }
      if (part == 1) {
        ASSERT_TRUE(statistics.DivideInputs(divisors).ok());
      }
    }
    std::vector<float> magnitudes(width);
    for (int i = 0; i < 3 * tokens * width; ++i) {
      if (i < 2 * tokens * width) inputs.values[i] /= divisors[i % width];
      magnitudes[i % width] += std::abs(inputs.values[i]);
    }

    const InputStatistics::Sums sums = statistics.Read().value();
    EXPECT_EQ(statistics.tokens(), 3 * tokens);
    EXPECT_EQ(sums.magnitudes, magnitudes);
    const Doubles hessian = inputs.Hessian();
    for (int row = 0; row < width; ++row) {
      const std::vector<float> held = harness.Get(sums.hessian.at(row), width);
      ASSERT_EQ(std::vector<double>(held.begin(), held.end()), hessian[row]) << row;
      ASSERT_EQ(sums.squares[row], hessian[row][row]);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, SolverTest, testing::ValuesIn(SolverTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
