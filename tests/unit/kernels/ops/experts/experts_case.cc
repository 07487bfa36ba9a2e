#include "tests/unit/kernels/ops/experts/experts_case.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "kernels/reference/scalar_math.h"

namespace spillway {

ExpertsCheck::ExpertsCheck(Device& device, bool rounds_to_bfloat, const ExpertsCase& test)
    : device_(device),
      test_(test),
      format_(FormatOf(test.shape)),
      // Four roundings to bfloat16 add in quadrature to less than twice its roundoff. Else gate,
      // up and down each see inputs in steps of 2^-15 of the largest among 128, which costs each
      // up to 2^-15 * sqrt(128 / 12).
      deviation_(rounds_to_bfloat || !test.shape.exact ? 2 * Roundoff(DType::kBF16) : 0x1p-12),
      random_(test.shape.hidden * 31 + test.shape.width * 7 + test.shape.gate.bits),
      weights_(device) {
  std::vector<std::byte> records;
  for (int expert = 0; expert < test.experts; ++expert) {
    const ExpertWeights weights = RandomExpert(test.shape, expert != 1, random_);
    const std::vector<std::byte> packed = Packed(weights, format_);
    records.insert(records.end(), packed.begin(), packed.end());
    experts_.push_back({Decoded(weights.gate), Decoded(weights.up), Decoded(weights.down),
                        ChannelsOf(weights, format_)});
  }
  records_ = weights_.Put(records);
}

ExpertsOp ExpertsCheck::MakeOp(Harness& harness, int rows, int choices) {
  inputs_ = random_.Normals(static_cast<size_t>(rows) * format_.hidden_size);
  for (float& input : inputs_) {
    input =
        HalfToFloat(FloatToHalf(test_.outliers && random_.Below(100) == 0 ? 100 * input : input));
  }
  for (int row = 0; test_.nan_rows && row < rows; row += 3) {
    inputs_[row * format_.hidden_size + random_.Below(format_.hidden_size)] = NAN;
  }
  const size_t outputs = static_cast<size_t>(format_.slices) * choices * format_.hidden_size;
  return {.format = format_,
          .activation = test_.activation,
          .choices = choices,
          .input = {harness.Put(inputs_, DType::kF16), DType::kF16, format_.hidden_size},
          .outputs = static_cast<float*>(harness.Poisoned(outputs * sizeof(float))),
          .workspace = harness.Poisoned(device_.ExpertsWorkspace(format_, choices))};
}

void ExpertsCheck::CheckJobs(const std::vector<int>& job_rows) {
  SCOPED_TRACE(fmt::format("{} jobs, the last of {} rows; {}", job_rows.size(), job_rows.back(),
                           Describe(test_.shape)));
  constexpr int kRows = 70;
  Harness harness(device_);
  const int choices = std::accumulate(job_rows.begin(), job_rows.end(), 0) + 2;
  ExpertsOp op = MakeOp(harness, kRows, choices);
  std::vector<int32_t> place_rows(choices);
  for (int32_t& row : place_rows) row = random_.Below(kRows);
  std::vector<Source> sources(static_cast<size_t>(format_.slices) * choices);
  std::vector<ExpertJob> jobs;
  for (int i = 0, place = 1; i < std::ssize(job_rows); place += job_rows[i++]) {
    const int expert = i % test_.experts;
    for (int slice = i % 3 == 2 && format_.slices > 1 ? 1 : 0; slice < format_.slices; ++slice) {
      const std::byte* record =
          records_ + (expert * format_.slices + slice) * format_.record_bytes();
      jobs.push_back({job_rows[i] == 0 ? nullptr : record, place, static_cast<int16_t>(job_rows[i]),
                      static_cast<int16_t>(slice)});
      std::swap(jobs.back(), jobs[random_.Below(static_cast<int>(jobs.size()))]);
      for (int p = place; p < place + job_rows[i]; ++p) {
        sources[slice * choices + p] = {expert, place_rows[p]};
      }
    }
  }
  op.job_rows = std::ranges::max(job_rows);
  op.place_rows = harness.Put(place_rows);
  op.jobs = jobs;
  harness.Queue(test_.launch, [&] { device_.Run(op); });
  std::ranges::fill(jobs, ExpertJob{});  // the device has read them by now
  Compare(harness, op, sources);
}

void ExpertsCheck::CheckRouted(int rows, int top_k, float bias) {
  SCOPED_TRACE(fmt::format("{} rows choose {} of {}, launch {}; {}", rows, top_k, test_.experts,
                           static_cast<int>(test_.launch), Describe(test_.shape)));
  Harness harness(device_);
  const int choices = rows * top_k;
  const int job_count = MaxJobs(choices, test_.experts);
  std::vector<float> logits = random_.Normals(static_cast<size_t>(rows) * test_.experts);
  for (int row = 0; row < rows; ++row) logits[row * test_.experts] += bias;
  // A graph is recorded with other logits than it runs with.
  float* device_logits = harness.Put(std::vector<float>(logits.size()));
  const RouteOp route = {.rows = rows,
                         .experts = test_.experts,
                         .top_k = top_k,
                         .logits = device_logits,
                         .choices = harness.Poisoned<Choice>(choices),
                         .places = harness.Poisoned<int32_t>(choices),
                         .place_rows = harness.Poisoned<int32_t>(choices),
                         .jobs = harness.Poisoned<ExpertJob>(job_count),
                         .records = records_,
                         .record_bytes = format_.record_bytes()};
  ExpertsOp op = MakeOp(harness, rows, choices);
  op.job_rows = JobRows(choices, test_.experts);
  op.place_rows = route.place_rows;
  op.routed_jobs = route.jobs;
  op.routed_job_count = job_count;
  const auto queue = [&] {
    device_.Run(route);
    device_.Run(op);
  };
  harness.Queue(test_.launch, queue, [&] {
    harness.Write(device_logits, logits.data(), logits.size() * sizeof(float));
  });
  const std::vector<Choice> chosen = harness.Get(route.choices, choices);
  const std::vector<int32_t> places = harness.Get(route.places, choices);
  std::vector<Source> sources(choices);
  for (int i = 0; i < choices; ++i) sources.at(places[i]) = {chosen[i].expert, i / top_k};
  Compare(harness, op, sources);
}

// In the original order, with zeros for the channels of other slices.
std::vector<float> ExpertsCheck::Hidden(Source source, int slice) const {
  const DecodedExpert& expert = experts_.at(source.expert);
  const size_t size = format_.hidden_size;
  const auto x = std::span(inputs_).subspan(source.row * size, size);
  std::vector<float> hidden(test_.shape.width);
  const int end = std::min(test_.shape.width, (slice + 1) * format_.width);
  for (int place = slice * format_.width; place < end; ++place) {
    const int channel = expert.channels[place];
    const double gate = reference::Dot(x, &expert.gate[channel * size]);
    hidden[channel] = static_cast<float>(reference::Activate(test_.activation, gate) *
                                         reference::Dot(x, &expert.up[channel * size]));
  }
  return hidden;
}

void ExpertsCheck::Compare(Harness& harness, const ExpertsOp& op,
                           const std::vector<Source>& sources) const {
  const size_t size = format_.hidden_size;
  const std::vector<float> actual = harness.Get(op.outputs, sources.size() * size);
  std::vector<float> expected(actual.size(), NAN);
  std::vector<double> deviations(actual.size());
  double squared_errors = 0;
  double squared_deviations = 0;
  for (size_t row = 0; row < sources.size(); ++row) {
    if (sources[row].expert < 0) {
      const auto poison = [](float value) { return std::bit_cast<int32_t>(value) == -1; };
      EXPECT_TRUE(std::all_of(&actual[row * size], &actual[row * size] + size, poison)) << row;
      continue;
    }
    const std::vector<float> hidden = Hidden(sources[row], static_cast<int>(row) / op.choices);
    const double mean_square = reference::Dot(hidden, hidden.data()) / test_.shape.width;
    for (size_t n = 0, i = row * size; n < size; ++n, ++i) {
      const float* weights = &experts_[sources[row].expert].down[n * hidden.size()];
      expected[i] = static_cast<float>(reference::Dot(hidden, weights));
      if (std::isnan(expected[i])) continue;
      deviations[i] =
          deviation_ * std::sqrt(mean_square * reference::Dot({weights, hidden.size()}, weights));
      squared_errors += std::pow(actual[i] - expected[i], 2);
      squared_deviations += deviations[i] * deviations[i];
    }
  }
  ExpectClose(actual, expected, format_.hidden_size, DType::kF32,
              [&](size_t i) { return 6 * deviations[i]; });
  EXPECT_LE(squared_errors, squared_deviations);
}

}  // namespace spillway
