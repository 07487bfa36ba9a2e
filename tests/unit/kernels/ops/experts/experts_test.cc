#include "tests/unit/kernels/ops/experts/experts_case.h"
#include "tests/unit/support/device_test.h"

namespace spillway {
namespace {

class ExpertsTest : public DeviceTest {
 protected:
  [[nodiscard]] ExpertsCheck Load(const ExpertsCase& test) const {
    return {device(), !on_cpu(), test};
  }

  // A device may have a kernel for each size of job.
  void CheckShape(const ExpertShape& shape) const {
    ExpertsCheck check = Load({shape});
    check.CheckJobs({1, 3, 2});
    check.CheckJobs({13, 4});
  }
};

TEST_P(ExpertsTest, EveryCodeWidthAndGroup) {
  for (const int bits : {1, 2, 3, 4, 8}) {
    for (const int group : {16, 32, 64, 128}) {
      const WeightKind kind = {bits, group};
      CheckShape({.width = 256, .gate = kind, .down = kind, .exact = (bits + group) % 3 != 0});
    }
  }
}

TEST_P(ExpertsTest, GroupsAcrossOutputs) {
  for (const int bits : {1, 2, 3, 4, 8}) {
    for (const int group : {16, 64}) {
      const WeightKind kind = {bits, group, GroupAxis::kOutputs};
      CheckShape({.width = 192, .gate = kind, .down = kind, .exact = (bits + group) % 3 != 0});
    }
  }
  const WeightKind across = {2, 16, GroupAxis::kOutputs};
  CheckShape({.hidden = 96, .width = 768, .slices = 3, .gate = across, .down = across});
  CheckShape({.hidden = 64, .width = 512, .slices = 2, .gate = across, .down = {3, 16}});
  CheckShape({.hidden = 80, .width = 96, .gate = across, .down = across});
  CheckShape({.width = 200, .gate = {.act_order = true}, .down = across});
}

TEST_P(ExpertsTest, WeightsThatBecomeValues) {
  for (const WeightKind& kind : std::vector<WeightKind>{{.dense = DType::kF16},
                                                        {.dense = DType::kBF16},
                                                        {.dense = DType::kF32},
                                                        {4, 8},
                                                        {4, 24, GroupAxis::kInputs, true},
                                                        {3, 8, GroupAxis::kOutputs}}) {
    CheckShape({.gate = kind, .down = kind});
  }
}

TEST_P(ExpertsTest, MixedEncodings) {
  const WeightKind dense = {.dense = DType::kBF16};
  CheckShape({.gate = {4, 128}, .down = {8, 32}});
  CheckShape({.gate = {8, 64}, .down = dense, .exact = false});
  CheckShape({.gate = dense, .down = {4, 64}, .exact = false});
  CheckShape({.gate = {3, 64}, .up = WeightKind{5, 128}, .down = {2, 32}});
  CheckShape({.gate = {.act_order = true}, .up = WeightKind{}});
}

TEST_P(ExpertsTest, ActOrder) {
  for (const int bits : {3, 4, 8}) {
    const WeightKind kind = {bits, bits == 4 ? 128 : 32, GroupAxis::kInputs, true};
    CheckShape({.width = 256, .gate = kind, .down = kind});
    CheckShape({.hidden = 200, .width = 200, .gate = kind, .down = kind});
  }
}

TEST_P(ExpertsTest, SizesThatNeedPadding) {
  for (const WeightKind& kind : std::vector<WeightKind>{
           {4, 128}, {4, 32}, {3, 16}, {8, 16}, {8, 64}, {.dense = DType::kF16}}) {
    for (const auto& [hidden, width] : {std::pair(8, 32), {72, 96}, {136, 200}, {64, 768}}) {
      CheckShape({.hidden = hidden, .width = width, .gate = kind, .down = kind});
    }
  }
}

TEST_P(ExpertsTest, Slices) {
  for (const WeightKind& kind : std::vector<WeightKind>{
           {}, {.act_order = true}, {8, 384, GroupAxis::kInputs, true}, {.dense = DType::kF16}}) {
    CheckShape({.hidden = 128,
                .width = 768,
                .slices = kind.bits == 8 ? 2 : 3,
                .gate = kind,
                .down = kind});
  }
}

TEST_P(ExpertsTest, EveryNumberOfRows) {
  for (const WeightKind& kind : std::vector<WeightKind>{{4, 128},
                                                        {4, 32},
                                                        {8, 64},
                                                        {1, 32},
                                                        {3, 16},
                                                        {8, 16},
                                                        {2, 16, GroupAxis::kOutputs},
                                                        {8, 16, GroupAxis::kOutputs},
                                                        {.dense = DType::kF16}}) {
    ExpertsCheck check = Load({{.hidden = 160, .width = 64, .gate = kind, .down = kind}});
    for (const int rows : {1, 2, 5, 7, 8, 9, 16, 17, 32, 33, 63, 64}) {
      check.CheckJobs({(rows + 1) / 2, 0, rows});
    }
  }
}

TEST_P(ExpertsTest, LongListsOfJobs) {
  ExpertsCheck check = Load({{.hidden = 64, .width = 64}, 7});
  for (const int count : {128, 201, 700}) {
    std::vector<int> rows(count);
    for (int i = 0; i < count; ++i) rows[i] = (i * i + 1) % 5;
    check.CheckJobs(rows);
  }
}

TEST_P(ExpertsTest, RealSizes) {
  ExpertsCheck check = Load({{.hidden = 2048, .width = 768, .exact = false}, 2});
  check.CheckJobs({1});
  check.CheckJobs({2, 9});
  Load({{.hidden = 4096, .width = 128}, 1}).CheckJobs({1, 33});
  Load({{.hidden = 128, .width = 3584}, 1}).CheckJobs({1, 33});
}

TEST_P(ExpertsTest, Activations) {
  for (const Activation activation :
       {Activation::kGelu, Activation::kGeluTanh, Activation::kRelu}) {
    Load({.activation = activation}).CheckJobs({1, 6});
  }
}

TEST_P(ExpertsTest, HiddenValuesBeyondFloat16AndOutliers) {
  const WeightKind dense = {.dense = DType::kBF16};
  Load({{.gain = 1024}}).CheckJobs({1, 10});
  Load({{.gate = dense, .down = dense, .gain = 1024}}).CheckJobs({1, 10});
  Load({.outliers = true}).CheckJobs({1, 10});
}

TEST_P(ExpertsTest, RowsThatAreNotFiniteHarmNoOther) {
  for (const WeightKind& kind :
       std::vector<WeightKind>{{}, {2, 16}, {2, 16, GroupAxis::kOutputs}, {.dense = DType::kF16}}) {
    const ExpertShape shape = {.hidden = 136, .width = 96, .gate = kind, .down = kind};
    Load({.shape = shape, .nan_rows = true}).CheckJobs({1, 7, 20});
  }
}

TEST_P(ExpertsTest, RunsTwiceInOneWorkspace) {
  Load({.shape = {.hidden = 1024}, .launch = Launch::kTwice}).CheckJobs({1, 2});
}

TEST_P(ExpertsTest, RoutedJobs) {
  const WeightKind ordered = {4, 32, GroupAxis::kInputs, true};
  for (const Launch launch : {Launch::kTwice, Launch::kRecorded}) {
    ExpertsCheck few =
        Load({.shape = {.hidden = 128, .width = 64, .gate = ordered, .down = ordered},
              .experts = 8,
              .launch = launch});
    for (const int rows : {1, 16, 40, 90, 200}) few.CheckRouted(rows, 2, rows % 8 == 0 ? 9 : 0);
    ExpertsCheck many =
        Load({.shape = {.hidden = 64, .width = 32}, .experts = 128, .launch = launch});
    for (const int rows : {1, 5, 100}) many.CheckRouted(rows, 8, 2);
  }
}

INSTANTIATE_TEST_SUITE_P(, ExpertsTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

TEST(ReferenceExpertsTest, AgreesWithDecodedWeights) {
  const WeightKind ordered = {3, 32, GroupAxis::kInputs, true};
  const ExpertShape sliced = {72,     256, 2, ordered, WeightKind{8, 64, GroupAxis::kInputs, true},
                              ordered};
  ExpertsCheck(Oracle(), false, {sliced}).CheckJobs({1, 0, 5});
  const WeightKind across = {2, 16, GroupAxis::kOutputs};
  ExpertsCheck(Oracle(), false, {{64, 256, 2, across, across, across}}).CheckJobs({2});
  ExpertsCheck(Oracle(), false, {{.width = 40, .down = {4, 16}}}).CheckRouted(9, 2);
  ExpertsCheck(Oracle(), false,
               {{72, 256, 2, BlockKind("Q4_K"), BlockKind("IQ2_S"), BlockKind("Q6_K")}})
      .CheckJobs({2});
}

}  // namespace
}  // namespace spillway
