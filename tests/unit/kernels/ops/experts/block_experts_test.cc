#include "tests/unit/kernels/ops/experts/experts_case.h"
#include "tests/unit/support/device_test.h"

namespace spillway {
namespace {

class BlockExpertsTest : public DeviceTest {
 protected:
  // Block scales are any numbers, so no device computes them exactly.
  [[nodiscard]] ExpertsCheck Load(ExpertShape shape, int experts = 2,
                                  Launch launch = ExpertsCase().launch) const {
    shape.exact = false;
    return {device(), !on_cpu(), {.shape = shape, .experts = experts, .launch = launch}};
  }
};

TEST_P(BlockExpertsTest, EveryType) {
  for (const BlockType& type : kBlockTypes) {
    const WeightKind kind = {.block = &type};
    // A device may have a kernel for each size of job.
    ExpertsCheck check = Load({.hidden = 256, .width = 160, .gate = kind, .down = kind});
    check.CheckJobs({1, 3});
    check.CheckJobs({13});
    Load({.hidden = 72, .width = 40, .gate = kind, .down = kind}).CheckJobs({1, 33});
  }
}

TEST_P(BlockExpertsTest, GateAndUpApartInSlices) {
  for (size_t i = 0; i < kBlockTypes.size(); ++i) {
    const auto kind = [&](size_t step) {
      return WeightKind{.block = &kBlockTypes.at((i + step) % kBlockTypes.size())};
    };
    const int slices = 1 + static_cast<int>(i % 2);
    ExpertsCheck check = Load({64, 128 * slices, slices, kind(0), kind(7), kind(19)});
    check.CheckJobs({1, 2});
    check.CheckJobs({11});
  }
}

TEST_P(BlockExpertsTest, EveryNumberOfRows) {
  for (const ExpertShape& shape :
       {ExpertShape{160, 64, 1, BlockKind("Q4_K"), std::nullopt, BlockKind("Q6_K")},
        {160, 64, 1, BlockKind("IQ2_XS"), BlockKind("NVFP4"), BlockKind("FP8")}}) {
    ExpertsCheck check = Load(shape);
    for (const int rows : {1, 2, 5, 7, 8, 9, 16, 17, 32, 33, 63, 64}) {
      check.CheckJobs({(rows + 1) / 2, 0, rows});
    }
  }
}

TEST_P(BlockExpertsTest, BesideOtherKinds) {
  const WeightKind block = BlockKind("Q5_K");
  const WeightKind affine = {3, 32};
  const WeightKind dense = {.dense = DType::kBF16};
  const WeightKind ordered = {4, 32, GroupAxis::kInputs, true};
  const WeightKind across = {2, 16, GroupAxis::kOutputs};
  for (const ExpertShape& shape : {ExpertShape{128, 256, 2, block, block, ordered},
                                   {128, 64, 1, block, block, dense},
                                   {128, 64, 1, block, block, across},
                                   {128, 256, 2, ordered, ordered, block},
                                   {128, 64, 1, dense, dense, block},
                                   {128, 64, 1, across, across, block},
                                   {128, 64, 1, block, affine, block},
                                   {128, 64, 1, dense, block, block}}) {
    ExpertsCheck check = Load(shape);
    check.CheckJobs({1, 3});
    check.CheckJobs({13});
  }
}

TEST_P(BlockExpertsTest, RealSizes) {
  const WeightKind kind = BlockKind("Q4_K");
  Load({2048, 256, 1, kind, kind, BlockKind("Q6_K")}, 1).CheckJobs({1, 9});
  Load({128, 1536, 2, kind, kind, kind}, 1).CheckJobs({1, 9});
}

TEST_P(BlockExpertsTest, RoutedJobs) {
  for (const WeightKind& up : {BlockKind("Q4_K"), BlockKind("IQ3_S")}) {
    ExpertsCheck check =
        Load({128, 64, 1, BlockKind("Q4_K"), up, BlockKind("Q8_0")}, 8, Launch::kRecorded);
    for (const int rows : {1, 16, 90}) check.CheckRouted(rows, 2, rows == 90 ? 9 : 0);
  }
}

INSTANTIATE_TEST_SUITE_P(, BlockExpertsTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
