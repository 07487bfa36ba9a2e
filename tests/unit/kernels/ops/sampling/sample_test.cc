#include <cmath>
#include <limits>

#include "tests/unit/kernels/ops/sampling/sample_case.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

constexpr std::array kVocabularies = {384, 50257, 152064};
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A broad tail under a few likely tokens: first and last ids, and two that tie.
struct Logits {
  explicit Logits(int size) : values(Random(size).Normals(size, 2)) {
    likely = {size / 2, size - 1, 0, size / 3, 7, 100};
    const std::array above_tail = {2.0F, 1.5F, 1.0F, 1.0F, 0.5F, 0.0F};
    for (size_t i = 0; i < likely.size(); ++i) {
      values[likely[i]] = std::log(static_cast<float>(size)) + 1.5F + above_tail.at(i);
    }
  }

  std::vector<float> values;
  std::vector<int32_t> likely;  // likeliest first
};

void ExpectSameLogprobs(const SampleResult& actual, const SampleResult& expected, int count) {
  constexpr double kError = 1e-4;  // a float32 sum of the whole vocabulary
  EXPECT_NEAR(actual.chosen.logprob, expected.chosen.logprob, kError);
  for (int i = 0; i < count; ++i) {
    const TokenLogprob& entry = actual.top.at(i);
    EXPECT_EQ(entry.token, expected.top.at(i).token) << "alternative " << i;
    EXPECT_NEAR(entry.logprob, expected.top.at(i).logprob, kError);
    EXPECT_TRUE(entry.token != actual.chosen.token || entry.logprob == actual.chosen.logprob);
  }
}

class SampleTest : public DeviceTest {
 protected:
  void ExpectSameAsOracle(const SampleCase& test, Launch launch = Launch::kOnce) {
    const SampleCase::Outcome actual = test.Run(device(), {0.5F}, launch);
    const SampleCase::Outcome expected = test.Run(Oracle());
    EXPECT_EQ(actual.slot_tokens, expected.slot_tokens);
    for (size_t row = 0; row < expected.results.size(); ++row) {
      SCOPED_TRACE(fmt::format("row {}", row));
      EXPECT_EQ(actual.results[row].chosen.token, expected.results[row].chosen.token);
      EXPECT_NE(actual.results[row].finite, 0);
      EXPECT_EQ(actual.results[row].mask_was_late, expected.results[row].mask_was_late);
      const int count = test.settings()[row].top_logprobs;
      if (count >= 0) ExpectSameLogprobs(actual.results[row], expected.results[row], count);
    }
  }

  // Whatever their order, tokens own intervals of `uniform`, so evenly spaced values draw each
  // its expected number of times, give or take one.
  void ExpectRightDistribution(const SampleCase& test, int draws) {
    std::vector<float> uniforms = {0, std::nextafter(1.0F, 0.0F)};
    for (int i = 0; i < draws; ++i) uniforms.push_back(static_cast<float>((i + 0.5) / draws));
    const std::vector<SampleResult> results = test.Run(device(), uniforms).results;
    const size_t rows = test.settings().size();
    for (size_t row = 0; row < rows; ++row) {
      SCOPED_TRACE(fmt::format("row {}", row));
      const std::vector<double> allowed = test.Probabilities(row, 1e-4F);
      std::vector<int> counts(allowed.size());
      for (size_t i = 0; i < uniforms.size(); ++i) {
        const int32_t token = results[i * rows + row].chosen.token;
        ASSERT_GT(allowed.at(token), 0) << "token " << token << " at " << uniforms[i];
        if (i >= 2) ++counts[token];
      }
      for (size_t token = 0; token < counts.size(); ++token) {
        ASSERT_NEAR(counts[token], allowed[token] * draws, 1 + 1e-3 * draws) << "token " << token;
      }
    }
  }
};

TEST_P(SampleTest, GreedyTakesTheFirstOfTheHighest) {
  for (const int size : kVocabularies) {
    Logits logits(size);
    SampleCase test(size, {-7, -7, -7});
    test.AddRow(logits.values, {.slot = 2, .temperature = 0});
    logits.values[size - 1] = 50;
    test.AddRow(logits.values, {.top_k = 5, .top_p = 0.5F, .temperature = 0});
    logits.values[size - 40] = logits.values[33] = 50;
    test.AddRow(logits.values, {.slot = 0, .temperature = 0});
    test.AddRow(std::vector<float>(size, -3), {.temperature = 0});
    ExpectSameAsOracle(test);
    ExpectSameAsOracle(test, Launch::kRecorded);
  }
}

TEST_P(SampleTest, DrawsOnlyWhatAMaskAllows) {
  for (const int size : kVocabularies) {
    const Logits logits(size);
    const std::vector<int32_t> allowed = {size - 1, 7, 31, 32, size - 33, size / 2 + 1, 100};
    SampleCase greedy(size, {-7, 7});
    for (const int32_t token : allowed) {
      greedy.AddRow(logits.values, {.top_logprobs = 2, .temperature = 0, .mask_stamp = 3});
      greedy.Mask({token}, 3);
    }
    greedy.AddRow(logits.values,
                  {.slot = 1,
                   .count_slot_token = 1,
                   .temperature = 0,
                   .presence_penalty = 2,
                   .mask_stamp = 1},
                  {{.token = size - 1, .bias = -9}, {.token = 5, .bias = 100}});
    greedy.Mask(allowed, 1);
    greedy.AddRow(logits.values, {.slot = 0, .temperature = 0, .mask_stamp = 4});
    greedy.Mask(allowed, 3);
    ExpectSameAsOracle(greedy);
    const std::vector<SampleResult> results =
        greedy.Run(device(), {0.5F}, Launch::kRecorded).results;
    for (size_t row = 0; row < allowed.size(); ++row)
      EXPECT_EQ(results[row].chosen.token, allowed[row]);
    EXPECT_EQ(results[allowed.size()].chosen.token, 100);
    EXPECT_EQ(results.back().mask_was_late, 1);

    SampleCase drawn(size);
    for (const int top_k : {0, 2}) {
      drawn.AddRow(logits.values, {.top_k = top_k});
      drawn.Mask(allowed, 0);
    }
    ExpectRightDistribution(drawn, 30);
  }
}

TEST_P(SampleTest, ReportsRawLogprobs) {
  for (const int size : kVocabularies) {
    Logits logits(size);
    SampleCase test(size);
    test.AddRow(logits.values, {.top_logprobs = 0, .temperature = 0});
    test.AddRow(logits.values, {.top_logprobs = kMaxTopLogprobs, .top_k = 1, .temperature = 0.5F},
                {{.token = logits.likely[0], .bias = -kInfinity}});
    test.AddRow(logits.values, {.forced_token = 11, .top_logprobs = 1});
    test.AddRow(logits.values, {.forced_token = size - 1, .top_logprobs = 5});
    for (float& logit : logits.values) logit = std::round(logit) - 200;
    test.AddRow(logits.values, {.top_logprobs = kMaxTopLogprobs, .temperature = 0});
    test.AddRow(std::vector<float>(size, 1), {.top_logprobs = kMaxTopLogprobs, .temperature = 0});
    ExpectSameAsOracle(test);
  }
}

TEST_P(SampleTest, AppliesPenaltiesAndBiases) {
  constexpr int kRows = 60;
  for (const int size : {384, 5001}) {
    Random random(size);
    std::vector<int32_t> slot_tokens(kRows);
    // The contenders are tokens 0 to 5, close enough for every term to change the winner.
    for (int32_t& token : slot_tokens) token = random.Below(6);
    SampleCase test(size, slot_tokens);
    for (int row = 0; row < kRows; ++row) {
      const float level = row % 2 == 0 ? 3 : -3;
      std::vector<float> logits(size, -30);
      std::vector<TokenAdjustment> adjustments;
      for (int token = 0; token < 6; ++token) logits[token] = level + random.Between(0, 1);
      for (const int32_t token : random.Permutation(row % 10 == 0 ? size : 6)) {
        if (random.Below(4) == 0 || row % 7 == 0) continue;
        const float bias = random.Below(10) == 0 ? -kInfinity : random.Between(-0.3F, 0.3F);
        adjustments.push_back({token, random.Below(3), random.Below(2), bias});
      }
      test.AddRow(logits,
                  {.slot = row,
                   .count_slot_token = row % 3 == 0 ? 0 : 1,
                   .temperature = 0,
                   .repetition_penalty = random.Between(0.8F, 1.3F),
                   .presence_penalty = random.Between(-0.5F, 0.5F),
                   .frequency_penalty = random.Between(-0.5F, 0.5F)},
                  adjustments);
    }
    ExpectSameAsOracle(test);
  }
}

TEST_P(SampleTest, DrawsInProportionFromWhatIsKept) {
  for (const int size : kVocabularies) {
    SCOPED_TRACE(fmt::format("vocabulary {}", size));
    const Logits logits(size);
    SampleCase test(size);
    for (const SampleRow& settings : std::initializer_list<SampleRow>{
             {},
             {.top_k = 3},
             {.top_k = 300, .temperature = 3},
             {.top_p = 0.5F, .temperature = 0.8F},
             {.top_p = 0.9F, .temperature = 1.5F},
             {.min_p = 0.3F},
             {.top_k = 5, .top_p = 0.6F, .min_p = 0.01F, .temperature = 2},
             {.top_k = size + 1, .top_p = 1e-6F},
             {.temperature = 1e-6F}}) {
      test.AddRow(logits.values, settings);
    }
    test.AddRow(logits.values, {.top_k = 4, .presence_penalty = 1},
                {{.token = 0, .bias = -kInfinity},
                 {.token = size - 1, .bias = -kInfinity},
                 {.token = logits.likely[0], .times_generated = 2}});
    test.AddRow(std::vector<float>(size, 2), {.top_k = 2, .top_p = 0.1F});
    ExpectRightDistribution(test, size < 1000 ? 400 : 24);
  }
}

TEST_P(SampleTest, GivesAValidTokenWhenNoneIsUsable) {
  for (const int size : {384, 50257}) {
    SampleCase test(size, {0});
    for (const float bad : {std::numeric_limits<float>::quiet_NaN(), kInfinity, -kInfinity}) {
      std::vector<float> logits = Logits(size).values;
      logits[size - 1] = bad;
      test.AddRow(logits, {.temperature = 0});
      test.AddRow(logits, {.top_logprobs = 3, .top_k = 10, .top_p = 0.9F});
      test.AddRow(logits, {.forced_token = 4, .top_logprobs = 0});
      test.AddRow(std::vector<float>(size, bad), {.top_logprobs = 3, .top_p = 0.5F});
    }
    std::vector<TokenAdjustment> ban_all(size, {.bias = -kInfinity});
    for (int token = 0; token < size; ++token) ban_all[token].token = token;
    test.AddRow(Logits(size).values, {.slot = 0, .top_p = 0.5F}, ban_all);
    const SampleCase::Outcome outcome = test.Run(device());
    for (const SampleResult& result : outcome.results) {
      EXPECT_EQ(result.finite != 0, &result == &outcome.results.back());
      EXPECT_TRUE(result.chosen.token >= 0 && result.chosen.token < size) << result.chosen.token;
    }
    EXPECT_EQ(outcome.slot_tokens[0], outcome.results.back().chosen.token);
  }
}

INSTANTIATE_TEST_SUITE_P(, SampleTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
