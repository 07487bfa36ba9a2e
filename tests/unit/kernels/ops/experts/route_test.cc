#include <cmath>
#include <cstring>
#include <set>

#include "tests/unit/support/device_harness.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

struct RouteCase {
  int rows = 1;
  int experts = 8;
  int top_k = 2;
  bool normalise = true;
  bool places = true;
  bool jobs = true;
  Launch launch = Launch::kOnce;
  int other_columns = 0;
};

constexpr size_t kRoutedRecordBytes = 64;

void ExpectBestChoices(std::span<const float> logits, std::span<const Choice> choices,
                       bool normalise) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    std::set<int> ids;
    for (const Choice& choice : choices) {
      ASSERT_TRUE(std::isnan(choice.weight));
      ASSERT_TRUE(ids.insert(choice.expert).second);
    }
    return;
  }
  std::vector<double> left(logits.begin(), logits.end());
  const double highest = std::ranges::max(left);
  double total = 0;
  for (const Choice& choice : choices) {
    const auto best = std::ranges::max_element(left);
    ASSERT_EQ(choice.expert, best - left.begin());
    total += std::exp(std::exchange(*best, -INFINITY) - highest);
  }
  for (const double logit : left) total += normalise ? 0 : std::exp(logit - highest);
  for (const Choice& choice : choices) {
    const double weight = std::exp(logits[choice.expert] - highest) / total;
    ASSERT_NEAR(choice.weight, weight, 1e-5 * weight + 1e-9);
  }
}

// Fills `experts` with the expert of each place.
void ExpectPlaces(Harness& harness, const RouteOp& op, const std::vector<Choice>& choices,
                  std::vector<int>& experts) {
  const auto places = harness.Get(op.places, choices.size());
  const auto place_rows = harness.Get(op.place_rows, choices.size());
  experts.assign(choices.size(), -1);
  for (int i = 0; i < std::ssize(choices); ++i) {
    ASSERT_EQ(std::exchange(experts.at(places[i]), choices[i].expert), -1);
    ASSERT_EQ(place_rows[places[i]], i / op.top_k);
  }
  EXPECT_TRUE(std::ranges::is_sorted(experts));
}

void ExpectJobs(Harness& harness, const RouteOp& op, const std::vector<int>& experts) {
  const int choices = op.rows * op.top_k;
  std::vector<int> visits(choices);
  for (const ExpertJob& job : harness.Get(op.jobs, MaxJobs(choices, op.experts))) {
    ASSERT_TRUE(job.rows >= 0 && job.rows <= JobRows(choices, op.experts)) << job.rows;
    for (int place = job.first_place; place < job.first_place + job.rows; ++place) {
      ++visits.at(place);
      ASSERT_EQ(job.record, op.records + experts[place] * kRoutedRecordBytes);
      ASSERT_EQ(job.slice, 0);
    }
  }
  EXPECT_EQ(visits, std::vector<int>(choices, 1));
}

RouteOp MakeRouteOp(Harness& harness, const RouteCase& test, const std::vector<float>& logits) {
  const int count = test.rows * test.top_k;
  std::vector<float> spaced;
  for (auto row = logits.begin(); row != logits.end(); row += test.experts) {
    spaced.insert(spaced.end(), row, row + test.experts);
    spaced.insert(spaced.end(), test.other_columns, INFINITY);
  }
  RouteOp op = {test.rows,      test.experts,        test.top_k,
                test.normalise, harness.Put(spaced), harness.Poisoned<Choice>(count)};
  op.other_columns = test.other_columns;
  if (!test.places) return op;
  op.places = harness.Poisoned<int32_t>(count);
  op.place_rows = harness.Poisoned<int32_t>(count);
  if (!test.jobs) return op;
  op.jobs = harness.Poisoned<ExpertJob>(MaxJobs(count, test.experts));
  op.records = harness.Poisoned<std::byte>(test.experts * kRoutedRecordBytes);
  op.record_bytes = kRoutedRecordBytes;
  return op;
}

void CheckRoute(Device& device, const RouteCase& test, const std::vector<float>& logits) {
  SCOPED_TRACE(fmt::format("{} rows choose {} of {}", test.rows, test.top_k, test.experts));
  Harness harness(device);
  const RouteOp op = MakeRouteOp(harness, test, logits);
  harness.Queue(test.launch, [&] { device.Run(op); });
  const std::vector<Choice> choices = harness.Get(op.choices, test.rows * test.top_k);
  for (const Choice& choice : choices) {
    ASSERT_TRUE(choice.expert >= 0 && choice.expert < test.experts) << choice.expert;
  }
  for (int row = 0; row < test.rows; ++row) {
    ASSERT_NO_FATAL_FAILURE(
        ExpectBestChoices(std::span(logits).subspan(row * test.experts, test.experts),
                          std::span(choices).subspan(row * test.top_k, test.top_k), test.normalise))
        << "row " << row;
  }
  if (!test.places) return;
  std::vector<int> experts;
  ASSERT_NO_FATAL_FAILURE(ExpectPlaces(harness, op, choices, experts));
  if (test.jobs) ExpectJobs(harness, op, experts);
}

std::vector<float> RouterLogits(const RouteCase& test, float deviation = 2) {
  return Random(test.rows + test.experts).Normals(test.rows * test.experts, deviation);
}

class RouteTest : public DeviceTest {};

TEST_P(RouteTest, ChoosesAndSortsByExpert) {
  for (const auto& [experts, top_k] : {std::pair(8, 2), {60, 4}, {128, 8}, {257, 8}, {512, 10}}) {
    for (const int rows : {1, 2, 7, 32, 33, 129, 600}) {
      const RouteCase test = {rows, experts, top_k, rows % 2 == 0 || experts == 128};
      CheckRoute(device(), test, RouterLogits(test));
    }
  }
}

TEST_P(RouteTest, ExtremeCounts) {
  for (const RouteCase& test : std::vector<RouteCase>{{3, 1, 1},
                                                      {70, 5, 5},
                                                      {9, 33, 1, false},
                                                      {40, 32, 32},
                                                      {35, kMaxLayerRecords, kMaxTopK}}) {
    CheckRoute(device(), test, RouterLogits(test));
  }
}

TEST_P(RouteTest, SkipsTheColumnsAfterTheLogits) {
  for (const int experts : {7, 256}) {
    const RouteCase test = {.rows = 5, .experts = experts, .normalise = false, .other_columns = 4};
    CheckRoute(device(), test, RouterLogits(test));
  }
}

TEST_P(RouteTest, TiesGoToTheLowestId) {
  for (const RouteCase& test : {RouteCase{300, 8, 2}, {20, 60, 4, false}, {150, 512, 10}}) {
    // Rounding makes zeros of both signs. With the smaller deviation, all rows choose alike.
    for (const float deviation : {1.0F, 0.1F}) {
      std::vector<float> logits = RouterLogits(test, deviation);
      for (float& logit : logits) logit = std::round(logit);
      CheckRoute(device(), test, logits);
    }
  }
}

TEST_P(RouteTest, LogitsFarFromZero) {
  const RouteCase test = {12, 128, 8, false};
  for (const float shift : {-3000.0F, 3000.0F}) {
    std::vector<float> logits = RouterLogits(test, 4);
    for (float& logit : logits) logit += shift;
    CheckRoute(device(), test, logits);
  }
}

TEST_P(RouteTest, RowsThatAreNotFiniteHarmNoOther) {
  for (const RouteCase& test : {RouteCase{9, 8, 2}, {9, 60, 4, false}, {70, 128, 8}}) {
    std::vector<float> logits = RouterLogits(test);
    std::fill_n(&logits[1 * test.experts], test.experts, NAN);
    std::fill_n(&logits[2 * test.experts], test.experts, -INFINITY);
    logits[4 * test.experts + 5] = NAN;
    logits[6 * test.experts - 1] = -NAN;
    logits[7 * test.experts + 3] = INFINITY;
    CheckRoute(device(), test, logits);
  }
}

TEST_P(RouteTest, OptionalOutputsAndLaunches) {
  for (const int rows : {1, 100}) {
    for (const RouteCase& test : {RouteCase{rows, 60, 4, true, false, false},
                                  {rows, 60, 4, true, true, false, Launch::kTwice},
                                  {rows, 60, 4, false, true, true, Launch::kRecorded}}) {
      CheckRoute(device(), test, RouterLogits(test));
    }
  }
}

TEST_P(RouteTest, CopiesForTheHost) {
  for (const auto& [rows, stride] : {std::pair(1, 2048), {3, 8}, {130, 200}}) {
    Harness harness(device());
    const RouteCase test = {.rows = rows, .experts = 60, .top_k = 4, .jobs = false};
    std::vector<uint16_t> input(static_cast<size_t>(rows) * stride);
    std::iota(input.begin(), input.end(), 1);
    const size_t count = static_cast<size_t>(rows) * test.top_k;
    RouteOp op = MakeRouteOp(harness, test, RouterLogits(test));
    op.input = {harness.Put(input), DType::kF16, stride};
    op.host_choices = harness.Staged(std::vector<Choice>(count, {-1, -1}));
    op.host_input = harness.Staged(std::vector<uint16_t>(input.size()));
    device().Run(op);
    const std::vector<Choice> choices = harness.Get(op.choices, count);
    EXPECT_EQ(std::memcmp(op.host_choices, choices.data(), count * sizeof(Choice)), 0);
    EXPECT_EQ(std::memcmp(op.host_input, input.data(), input.size() * sizeof(uint16_t)), 0);
  }
}

INSTANTIATE_TEST_SUITE_P(, RouteTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

TEST(ReferenceRouteTest, ChoosesAndSortsByExpert) {
  for (const RouteCase& test : {RouteCase{50, 8, 2}, {9, 60, 4, false}}) {
    std::vector<float> logits = RouterLogits(test);
    for (float& logit : logits) logit = std::round(logit);
    logits.back() = NAN;
    CheckRoute(Oracle(), test, logits);
  }
}

}  // namespace
}  // namespace spillway
