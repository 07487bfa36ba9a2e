#include "engine/quantize/methods/hqq.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

namespace spillway {
namespace {

// The method's published settings: the error is measured in the p-norm, with a penalty that
// starts at kFirstBeta and grows every round.
constexpr int kRounds = 20;
constexpr float kNorm = 0.7F;
constexpr float kFirstBeta = 10;
constexpr float kBetaGrowth = 1.01F;

// A zero that moves by less than this many steps has settled.
constexpr float kSettled = 1e-4F;

struct HqqRound {
  float beta = 0;
  float outlier_threshold = 0;  // shrinking takes any smaller error to exactly zero
};

using HqqSchedule = std::array<HqqRound, kRounds>;

HqqSchedule MakeHqqSchedule() {
  HqqSchedule schedule;
  float beta = kFirstBeta;
  for (HqqRound& round : schedule) {
    round = {.beta = beta, .outlier_threshold = std::pow(beta, -1 / (2 - kNorm))};
    beta *= kBetaGrowth;
  }
  return schedule;
}

// One group's levels: code = round(weight / step + zero).
struct HqqGrid {
  float top_code = 0;
  float step = 1;
  float inverse_step = 1;
  float zero = 0;

  [[nodiscard]] float Place(float weight) const { return weight * inverse_step + zero; }
  // Spelled so that it compiles to vector instructions on every x86-64.
  [[nodiscard]] int Code(float place) const {
    const float above = place > 0 ? place : 0;
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is never negative.
    return static_cast<int>((above < top_code ? above : top_code) + 0.5F);
  }
  // In steps.
  [[nodiscard]] float Error(float weight) const {
    const float place = Place(weight);
    return place - static_cast<float>(Code(place));
  }
};

// The range always takes in 0, which keeps the zero point among the codes, where a device can
// store it in 16 bits. The step is not finite if a weight is not.
HqqGrid SpanningGrid(std::span<const float> weights, int bits) {
  float least = 0;
  float most = 0;
  float poison = 0;
  const size_t count = weights.size();
#pragma omp simd reduction(min : least) reduction(max : most) reduction(+ : poison)
  for (size_t i = 0; i < count; ++i) {
    const float weight = weights[i];
    least = weight < least ? weight : least;
    most = weight > most ? weight : most;
    poison += weight * 0;
  }
  const auto top_code = static_cast<float>((1 << bits) - 1);
  const float step = (most - least) / top_code + poison;
  if (step < std::numeric_limits<float>::min()) return {.top_code = top_code};
  return {.top_code = top_code, .step = step, .inverse_step = 1 / step, .zero = -least / step};
}

// The part of the errors that the p-norm's shrinkage sets aside as outliers, summed, in steps.
float SumOutliers(std::span<const float> weights, const HqqGrid& grid, const HqqRound& round) {
  float sum = 0;
  for (const float weight : weights) {
    const float error = grid.Error(weight) * grid.step;
    const float size = std::abs(error);
    if (size <= round.outlier_threshold) continue;
    sum += std::copysign(size - std::pow(size, kNorm - 1) / round.beta, error);
  }
  return sum * grid.inverse_step;
}

// Alternates between setting outliers aside and moving the zero to cancel the rest of the error.
// Returns the zero with the least absolute error.
float TuneZero(std::span<const float> weights, HqqGrid grid, const HqqSchedule& schedule) {
  const size_t count = weights.size();
  const float spanning_zero = grid.zero;
  // Starting with a level at exactly 0 errs a little more on the weights, yet keeps a model's
  // predictions closer to the dense ones.
  grid.zero = std::round(grid.zero);
  float best_zero = grid.zero;
  float best_error = std::numeric_limits<float>::infinity();
  for (const HqqRound& round : schedule) {
    float sum = 0;
    float absolute_sum = 0;
#pragma omp simd reduction(+ : sum, absolute_sum)
    for (size_t i = 0; i < count; ++i) {
      const float error = grid.Error(weights[i]);
      sum += error;
      absolute_sum += std::abs(error);
    }
    if (absolute_sum < best_error) {
      best_error = absolute_sum;
      best_zero = grid.zero;
    }
    // Few groups have steps so coarse that they can hold an outlier, and powers are slow.
    const float largest_error = std::max(0.5F, std::abs(grid.zero - spanning_zero)) * grid.step;
    if (largest_error > round.outlier_threshold) sum -= SumOutliers(weights, grid, round);
    const float move = sum / static_cast<float>(count);
    if (std::abs(move) < kSettled) break;
    grid.zero -= move;
  }
  return best_zero;
}

HqqGrid QuantizeGroup(std::span<const float> weights, int bits, const HqqSchedule& schedule,
                      int* codes) {
  HqqGrid grid = SpanningGrid(weights, bits);
  if (!std::isfinite(grid.step)) return grid;
  grid.zero = TuneZero(weights, grid, schedule);
#pragma omp simd
  for (size_t i = 0; i < weights.size(); ++i) codes[i] = grid.Code(grid.Place(weights[i]));
  return grid;
}

// Writes one output's bit stream down its column of words, which lie `stride` apart.
void PackColumn(std::span<const int> codes, int bits, size_t stride, uint32_t* word) {
  uint64_t pending = 0;
  int pending_bits = 0;
  for (const int code : codes) {
    pending |= static_cast<uint64_t>(code) << pending_bits;
    pending_bits += bits;
    if (pending_bits < 32) continue;
    *word = static_cast<uint32_t>(pending);
    word += stride;
    pending >>= 32;
    pending_bits -= 32;
  }
  if (pending_bits > 0) *word = static_cast<uint32_t>(pending);
}

}  // namespace

absl::StatusOr<QuantizedMatrix> QuantizeHqq(const Matrix& matrix, int bits, int group_size) {
  SPILLWAY_CHECK(bits >= 1 && bits <= 8 && group_size >= 1);
  const size_t outputs = OutputsOf(matrix);
  const size_t inputs = InputsOf(matrix);
  QuantizedMatrix result{.outputs = OutputsOf(matrix),
                         .inputs = InputsOf(matrix),
                         .bits = bits,
                         .group_size = group_size};
  const std::shared_ptr<uint32_t> words = AllocateShared<uint32_t>(result.code_rows() * outputs);
  result.codes = words;
  const size_t groups = result.groups();
  result.scales.resize(groups * outputs);
  result.zeros.resize(groups * outputs);

  const HqqSchedule schedule = MakeHqqSchedule();
  std::vector<float> row(inputs);
  std::vector<int> codes(inputs);
  for (size_t output = 0; output < outputs; ++output) {
    DecodeRow(matrix, static_cast<int>(output), row.data());
    for (size_t group = 0; group < groups; ++group) {
      const size_t first = group * group_size;
      const size_t count = std::min<size_t>(group_size, inputs - first);
      const HqqGrid grid = QuantizeGroup({&row[first], count}, bits, schedule, &codes[first]);
      if (!std::isfinite(grid.step)) return InvalidArgument("a weight is infinite or not a number");
      result.scales[group * outputs + output] = grid.step;
      result.zeros[group * outputs + output] = grid.zero;
    }
    PackColumn(codes, bits, outputs, words.get() + output);
  }
  return result;
}

}  // namespace spillway
