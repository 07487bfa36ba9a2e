#include <tuple>

#include "tests/unit/kernels/ops/matmul/matmul_case.h"
#include "tests/unit/support/device_test.h"

namespace spillway {
namespace {

class MatMulTest : public DeviceTest {
 protected:
  void Check(MatMulCase test) {
    // The CPU always takes float32.
    if (on_cpu()) test.input_fits_half = {false};
    // Byte inputs change nothing for other weights.
    const bool small_groups = test.axis == GroupAxis::kOutputs || test.group_size == 16;
    if (GetParam().byte_inputs && (test.dense || test.bits > 4 || small_groups)) return;
    CheckMatMul(device(), GetParam().byte_inputs, test);
  }

  // One weight format for each family of kernels.
  void CheckEachFormat(MatMulCase test) {
    Check(test);
    test.bits = 8;
    Check(test);
    test.bits = 3;
    test.group_size = 24;
    Check(test);
    test.dense = DType::kBF16;
    Check(test);
  }

  // Folded codes and groups of 16, along either axis.
  void CheckEachTileEncoding(MatMulCase test) {
    constexpr GroupAxis kInputs = GroupAxis::kInputs;
    constexpr GroupAxis kOutputs = GroupAxis::kOutputs;
    for (const auto& encoding : {std::tuple{1, 32, kInputs},
                                 {2, 16, kInputs},
                                 {3, 64, kInputs},
                                 {8, 16, kInputs},
                                 {2, 16, kOutputs},
                                 {8, 32, kOutputs}}) {
      std::tie(test.bits, test.group_size, test.axis) = encoding;
      Check(test);
    }
  }
};

TEST_P(MatMulTest, TakesAnyNumberOfRows) {
  CheckEachFormat({.rows = {1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 65, 130, 600}});
}

TEST_P(MatMulTest, TakesAnyNumberOfRowsInEachTileEncoding) {
  CheckEachTileEncoding({.rows = {1, 2, 3, 7, 8, 9, 16, 17, 33, 65, 130, 600}, .inputs = 160});
}

TEST_P(MatMulTest, TakesNarrowCodesInEveryGroupSize) {
  for (const int bits : {1, 2, 3}) {
    for (const int group_size : {16, 32, 48, 128, 1024}) {
      Check({.outputs = 72, .inputs = 592, .bits = bits, .group_size = group_size});
    }
    Check({.bits = bits, .group_size = 16 * bits, .order = InputOrder::kGathered});
    Check({.bits = bits, .group_size = 16 * bits, .order = InputOrder::kOrdered});
  }
}

TEST_P(MatMulTest, AppliesEveryEpilogueInEachTileEncoding) {
  for (const auto& [epilogue, layout] :
       {std::pair{Epilogue::kStore, OutputRowsLayout{DType::kF16, 0}},
        {Epilogue::kGate, {DType::kBF16, 3}},
        {Epilogue::kAccumulate, {DType::kF32, 8}}}) {
    const bool accumulates = epilogue == Epilogue::kAccumulate;
    MatMulCase test = {.rows = {1, 20, on_cpu() ? 70 : 600},
                       .outputs = 192,
                       .inputs = 64,
                       .values = {Values::kExact},
                       .input_fits_half = {epilogue != Epilogue::kGate},
                       .bias = true,
                       .epilogue = epilogue,
                       .activation = accumulates ? Activation::kNone : Activation::kSilu,
                       .output = layout};
    CheckEachTileEncoding(test);
    test.rows = {2, 17};
    test.outputs = 96;  // an odd number of groups of 32
    test.inputs = 2048;
    test.launch = accumulates ? Launch::kTwice : Launch::kRecorded;
    CheckEachTileEncoding(test);
  }
}

TEST_P(MatMulTest, TakesEveryBitWidth) {
  for (int bits = 1; bits <= 8; ++bits) {
    Check({.rows = {1, 17}, .outputs = 64, .inputs = 576, .bits = bits});
    Check({.rows = {2}, .outputs = 50, .inputs = 100, .bits = bits, .group_size = 32});
  }
}

TEST_P(MatMulTest, TakesEveryGroupSize) {
  for (const int bits : {4, 8}) {
    for (const int group_size : {1, 7, 16, 32, 48, 64, 96, 128, 256, 576, 1024}) {
      Check(
          {.rows = {1, 33}, .outputs = 64, .inputs = 576, .bits = bits, .group_size = group_size});
    }
  }
}

TEST_P(MatMulTest, TakesDenseWeights) {
  if (GetParam().byte_inputs) GTEST_SKIP() << "dense weights take unrounded inputs";
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    Check({.rows = {1, 9, 65}, .outputs = 96, .inputs = 576, .dense = dtype});
    Check({.rows = {2, 130}, .outputs = 51, .inputs = 101, .dense = dtype});
    Check({.outputs = 387, .inputs = 128, .dense = dtype, .is_embedding = true});
  }
}

TEST_P(MatMulTest, TakesAwkwardShapes) {
  for (const auto& [outputs, inputs] :
       {std::pair{1, 1}, {8, 32}, {8, 576}, {50, 100}, {50, 128}, {384, 96}, {130, 200}}) {
    CheckEachFormat({.rows = {1, 7, 65}, .outputs = outputs, .inputs = inputs, .group_size = 32});
  }
  CheckEachFormat({.rows = {600}, .outputs = 50, .inputs = 100, .group_size = 100});
}

// On a GPU, only the slow general kernel takes float32 inputs.
TEST_P(MatMulTest, WidthsThatAreNoMultipleOf128StayOnTheFastKernels) {
  for (const int inputs : {576, 10944}) {
    for (const int group_size : {64, 128}) {
      const MatMulCase test = {
          .outputs = 32, .inputs = inputs, .group_size = group_size, .values = {Values::kExact}};
      Check(test);
      Random random(inputs);
      const auto matrix = device().Upload(RandomMatrix(test, /*exact=*/true, random), {}).value();
      EXPECT_TRUE(on_cpu() || matrix->input_type() != DType::kF32);
    }
  }
}

TEST_P(MatMulTest, TakesLargeShapes) {
  const std::vector<Values> exact = {Values::kExact};
  CheckEachFormat({.rows = {1, 17}, .outputs = 4100, .inputs = 128, .values = exact});
  CheckEachFormat({.rows = {1, 33}, .outputs = 72, .inputs = 4096, .group_size = 128});
  Check({.rows = {1, 16}, .outputs = 1024, .inputs = 4096, .group_size = 128, .values = exact});
  Check({.rows = {1, 8}, .outputs = 40, .inputs = 10944, .group_size = 10944});
  Check({.rows = {600}, .outputs = 384, .inputs = 576, .values = exact});
}

TEST_P(MatMulTest, FollowsTheInputOrder) {
  for (const InputOrder order : {InputOrder::kGathered, InputOrder::kOrdered}) {
    for (const auto& [bits, group_size] : {std::pair{4, 32}, {4, 128}, {8, 64}, {3, 20}}) {
      Check({.rows = {1, 9, 65},
             .outputs = 64,
             .inputs = 576,
             .bits = bits,
             .group_size = group_size,
             .order = order});
    }
    Check({.outputs = 50, .inputs = 100, .group_size = 32, .order = order});
    Check({.rows = {600}, .outputs = 64, .order = order});
    Check({.outputs = 64, .inputs = 4096, .group_size = 128, .order = order});
  }
}

TEST_P(MatMulTest, TakesGroupsAcrossOutputs) {
  const GroupAxis axis = GroupAxis::kOutputs;
  for (const int bits : {1, 2, 3, 4, 6, 8}) {
    for (const auto& [group_size, groups] :
         {std::pair{16, 6}, {16, 5}, {64, 4}, {64, 3}, {48, 2}}) {
      Check({.rows = {1, 17},
             .outputs = group_size * groups,
             .inputs = groups == 4 ? 200 : 256,
             .bits = bits,
             .group_size = group_size,
             .axis = axis});
    }
  }
  Check({.rows = {1, 9, 130}, .axis = axis});
  Check({.outputs = 2080, .inputs = 512, .bits = 2, .group_size = 16, .axis = axis});
  Check({.outputs = 384, .inputs = 100, .bits = 2, .group_size = 16, .axis = axis});
  Check({.outputs = 50, .bits = 8, .group_size = 16, .axis = axis, .epilogue = Epilogue::kGate});
}

TEST_P(MatMulTest, KeepsLargeInputsFinite) {
  const std::vector<int> rows = {1, 17, 600};
  CheckEachFormat({.rows = rows, .outputs = 64, .values = {Values::kOutliers}});
  CheckEachTileEncoding({.outputs = 64, .values = {Values::kOutliers}});
  CheckEachTileEncoding({.outputs = 64, .values = {Values::kHuge}, .input_fits_half = {false}});
  CheckEachFormat(
      {.rows = rows, .outputs = 64, .values = {Values::kUneven}, .input_fits_half = {false}});
  CheckEachFormat({.rows = rows,
                   .outputs = 64,
                   .values = {Values::kHuge},
                   .input_fits_half = {false},
                   .epilogue = Epilogue::kGate,
                   .activation = Activation::kSilu,
                   .output = {DType::kBF16}});
}

TEST_P(MatMulTest, AppliesEveryActivation) {
  for (const Epilogue epilogue : {Epilogue::kStore, Epilogue::kGate}) {
    for (const Activation activation : {Activation::kNone, Activation::kSilu, Activation::kGeluTanh,
                                        Activation::kGelu, Activation::kRelu}) {
      CheckEachFormat({.rows = {1, 33},
                       .outputs = 64,
                       .values = {Values::kExact},
                       .input_fits_half = {true},
                       .bias = true,
                       .epilogue = epilogue,
                       .activation = activation});
    }
  }
}

TEST_P(MatMulTest, WritesEveryOutputLayout) {
  for (const Epilogue epilogue : {Epilogue::kStore, Epilogue::kGate, Epilogue::kAccumulate}) {
    for (const OutputRowsLayout layout : {OutputRowsLayout{DType::kF32, 3},
                                          {DType::kF32, 8},
                                          {DType::kF16, 0},
                                          {DType::kBF16, 3}}) {
      if (epilogue == Epilogue::kAccumulate && layout.dtype != DType::kF32) continue;
      CheckEachFormat({.rows = {2, 600},
                       .outputs = layout.padding == 3 ? 50 : 64,
                       .inputs = 128,
                       .values = {Values::kExact},
                       .input_fits_half = {layout.dtype == DType::kF16},
                       .bias = layout.padding != 8,
                       .epilogue = epilogue,
                       .output = layout});
    }
  }
}

// Long rows with few outputs are where devices split the sum and keep state in the workspace.
TEST_P(MatMulTest, RunsTwiceAndFromAGraph) {
  for (const Launch launch : {Launch::kTwice, Launch::kRecorded}) {
    for (const Epilogue epilogue : {Epilogue::kGate, Epilogue::kAccumulate}) {
      CheckEachFormat({.rows = {1, 65},
                       .outputs = 64,
                       .inputs = 2048,
                       .values = {Values::kExact},
                       .input_fits_half = {launch == Launch::kTwice},
                       .bias = true,
                       .epilogue = epilogue,
                       .launch = launch});
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, MatMulTest, testing::ValuesIn(MatMulTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
