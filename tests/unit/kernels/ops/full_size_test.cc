// The shapes that kernels are tuned for, whose tilings no small case reaches.

#include "tests/unit/kernels/ops/experts/experts_case.h"
#include "tests/unit/kernels/ops/matmul/matmul_case.h"
#include "tests/unit/support/device_test.h"

namespace spillway {
namespace {

class FullSizeTest : public DeviceTest {
 protected:
  void SetUp() override {
    if (on_cpu()) GTEST_SKIP() << "the CPU's kernels are the same at any size";
    DeviceTest::SetUp();
  }

  void Check(MatMulCase test, bool fits_half) {
    if (!test.dense) test.rows = {1, 4, 16, 32, 64, 128, 512, 2048};
    test.max_compared_rows = 3;
    test.group_size = 128;
    test.values = {Values::kRandom};
    test.input_fits_half = {fits_half};
    CheckMatMul(device(), false, test);
  }
};

TEST_P(FullSizeTest, AttentionMatMuls) {
  Check({.outputs = 4608, .inputs = 3584, .bias = true}, true);
  Check({.outputs = 3584, .inputs = 3584, .epilogue = Epilogue::kAccumulate}, true);
}

TEST_P(FullSizeTest, GateAndUp) {
  Check({.outputs = 37888,
         .inputs = 3584,
         .epilogue = Epilogue::kGate,
         .activation = Activation::kSilu,
         .output = {DType::kBF16}},
        true);
}

TEST_P(FullSizeTest, Down) {
  Check({.outputs = 3584, .inputs = 18944, .epilogue = Epilogue::kAccumulate}, false);
}

TEST_P(FullSizeTest, Head) {
  Check({.rows = {1, 16, 64}, .outputs = 151936, .inputs = 1536, .dense = DType::kF16}, true);
}

TEST_P(FullSizeTest, Experts) {
  const WeightKind kind = {4, 128};
  ExpertsCheck small(
      device(), true,
      {{.hidden = 2048, .width = 768, .gate = kind, .down = kind, .exact = false}, 32});
  small.CheckRouted(1, 8);
  small.CheckRouted(16, 8);
  ExpertsCheck large(
      device(), true,
      {{.hidden = 4096, .width = 14336, .gate = kind, .down = kind, .exact = false}, 2});
  large.CheckRouted(1, 2);
  large.CheckRouted(4, 2);
}

INSTANTIATE_TEST_SUITE_P(, FullSizeTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
