#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>

#include "engine/quantize/methods/methods.h"
#include "engine/quantize/methods/output_error.h"
#include "engine/quantize/methods/slabs.h"
#include "engine/quantize/methods/solver_memory.h"

namespace spillway {
namespace {

constexpr int kExponents = 20;
constexpr int kMostSampledOutputs = 512;
// Factors are folded into 16-bit norms and weights, so none is further than this from 1.
constexpr double kLargestFactor = 32;
// A channel that was always zero in calibration may still be used later, so its magnitude counts as
// at least this share of the mean.
constexpr double kLeastChannelShare = 1.0 / 32;

using ChannelFactors = std::vector<float>;

// A sample of the outputs of all matrices that are quantized with the same settings.
struct OutputSample {
  LevelRules rules;
  int group_size = 0;
  int outputs = 0;
  double outputs_per_sample = 0;
  std::vector<float> weights;  // [outputs][inputs]
};

std::vector<OutputSample> SampleOutputs(std::span<const Unquantized> readers, int inputs) {
  std::map<std::tuple<int, int, DType, bool, int>, std::vector<const Unquantized*>> kinds;
  for (const Unquantized& reader : readers) {
    SPILLWAY_CHECK(reader.matrix.inputs == inputs);
    kinds[{reader.precision.bits, GroupSizeOf(reader), reader.rules.scale_type,
           reader.rules.symmetric, reader.rules.min_zero}]
        .push_back(&reader);
  }
  std::vector<OutputSample> samples;
  for (const auto& [kind, alike] : kinds) {
    int64_t total = 0;
    for (const Unquantized* reader : alike) total += reader->matrix.outputs;
    const auto outputs = static_cast<int>(std::min<int64_t>(total, kMostSampledOutputs));
    std::vector<float> weights(static_cast<size_t>(outputs) * inputs);
    auto reader = alike.begin();
    int64_t passed = 0;
    for (int row = 0; row < outputs; ++row) {
      const int64_t index = SampledIndex(row, outputs, total);
      while (index >= passed + (*reader)->matrix.outputs) passed += (*reader++)->matrix.outputs;
      DecodeRow((*reader)->matrix, static_cast<int>(index - passed),
                &weights[static_cast<size_t>(row) * inputs]);
    }
    samples.push_back({LevelRulesOf(*alike[0]), GroupSizeOf(*alike[0]), outputs,
                       static_cast<double>(total) / outputs, std::move(weights)});
  }
  return samples;
}

// Returns the summed magnitude of each input's weights, each relative to the largest in its group.
std::vector<float> WeightMagnitudes(const std::vector<OutputSample>& samples, int inputs) {
  std::vector<float> sums(inputs);
  for (const OutputSample& sample : samples) {
    for (size_t row = 0; row < sample.weights.size(); row += inputs) {
      const float* weights = &sample.weights[row];
      for (int first = 0; first < inputs; first += sample.group_size) {
        const int end = std::min(inputs, first + sample.group_size);
        float largest = 1e-30F;
        for (int k = first; k < end; ++k) largest = std::max(largest, std::abs(weights[k]));
        const auto unit = static_cast<float>(sample.outputs_per_sample / largest);
        for (int k = first; k < end; ++k) sums[k] += std::abs(weights[k]) * unit;
      }
    }
  }
  return sums;
}

// The logarithms of the magnitudes, less their mean. Tied channels first get their average.
std::vector<double> CentredLogarithms(const std::vector<float>& magnitudes,
                                      std::span<const int> ties) {
  const auto count = static_cast<double>(magnitudes.size());
  std::vector<double> values(magnitudes.begin(), magnitudes.end());
  std::map<int, std::pair<double, int>> tied;
  for (size_t k = 0; k < ties.size(); ++k) {
    tied[ties[k]].first += values[k];
    ++tied[ties[k]].second;
  }
  for (size_t k = 0; k < ties.size(); ++k) values[k] = tied[ties[k]].first / tied[ties[k]].second;
  const double least = kLeastChannelShare * std::reduce(values.begin(), values.end()) / count;
  for (double& value : values) value = least > 0 ? std::log(std::max(value, least)) : 0;
  const double mean = std::reduce(values.begin(), values.end()) / count;
  for (double& value : values) value -= mean;
  return values;
}

// The squared error in the outputs that each candidate leaves, added to `losses`.
absl::Status AddLosses(Device& device, const OutputSample& sample, Plane hessian,
                       const std::vector<ChannelFactors>& candidates, std::vector<double>& losses) {
  const auto count = static_cast<int>(candidates.size());
  const auto inputs = static_cast<int>(candidates[0].size());
  const int columns = PaddedColumns(sample.outputs);
  const RowGroups groups = {inputs, columns, sample.group_size};
  Plane stored;
  Plane factors;
  Plane errors;
  Plane scratch;
  Plane energies;
  GroupLevels levels = {sample.rules};
  SPILLWAY_ASSIGN_OR_RETURN(
      const Buffer memory,
      AllocateForSolver(device, {SolverAllocation(stored, sample.outputs, inputs),
                                 SolverAllocation(factors, count, inputs),
                                 SolverAllocation(errors, inputs, columns),
                                 SolverAllocation(scratch, inputs, columns),
                                 SolverAllocation(levels.scales, groups.extent().rows, columns),
                                 SolverAllocation(levels.zeros, groups.extent().rows, columns),
                                 SolverAllocation(energies, count, columns)}));
  QueueUpload(device, stored.data, sample.weights);
  for (int index = 0; index < count; ++index) {
    QueueUpload(device, factors.at(index), candidates[index]);
  }
  Solver& solver = *device.solver();
  for (int index = 0; index < count; ++index) {
    solver.Run(TransposeOp{.extent = {inputs, columns},
                           .outputs = sample.outputs,
                           .source = stored.rows(),
                           .factors = factors.at(index),
                           .target = errors});
    solver.Run(FitOp{groups, errors, levels});
    solver.Run(RoundOp{.groups = groups,
                       .weights = errors,
                       .levels = levels,
                       .errors = errors,
                       .divisors = factors.at(index)});
    QueueEnergies(solver, hessian, {inputs, columns, inputs}, errors, scratch,
                  energies.From(index));
  }
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<float> sums,
                            DownloadFloats(device, energies.data, count * columns));
  for (int index = 0; index < count; ++index) {
    const auto row = sums.begin() + index * columns;
    losses[index] += sample.outputs_per_sample * std::accumulate(row, row + sample.outputs, 0.0);
  }
  return absl::OkStatus();
}

// AWQ's published search: from a group's largest magnitude down to 55% of it.
constexpr int kClipCandidates = 10;
constexpr float kClipStep = 0.05F;

int RowsForClipping(int inputs, int groups) { return 2 * inputs + 4 * groups; }

void QueueClipSearch(Solver& solver, Plane hessian, WeightSlab slab) {
  const Extent groups = slab.groups.extent();
  const Plane errors = slab.Take(slab.groups.rows);
  const Plane scratch = slab.Take(slab.groups.rows);
  const Candidate best = {slab.levels.scales, slab.levels.zeros, slab.Take(groups.rows)};
  const Candidate other = {slab.Take(groups.rows), slab.Take(groups.rows), slab.Take(groups.rows)};
  for (int index = 0; index < kClipCandidates; ++index) {
    const Candidate& tried = index == 0 ? best : other;
    const GroupLevels levels = {slab.levels.rules, tried.scales, tried.zeros};
    solver.Run(FitOp{slab.groups, slab.weights, levels, 1 - kClipStep * static_cast<float>(index)});
    solver.Run(RoundOp{
        .groups = slab.groups, .weights = slab.weights, .levels = levels, .errors = errors});
    QueueEnergies(solver, hessian, slab.groups, errors, scratch, tried.errors);
    if (index > 0) solver.Run(KeepBetterOp{groups, tried, best});
  }
}

}  // namespace

absl::StatusOr<std::vector<float>> SearchAwqScales(Device& device,
                                                   std::span<const Unquantized> readers,
                                                   const InputStatistics& inputs,
                                                   std::span<const int> ties) {
  const int width = inputs.width();
  SPILLWAY_CHECK(ties.empty() || std::ssize(ties) == width);
  SPILLWAY_ASSIGN_OR_RETURN(const InputStatistics::Sums sums, inputs.Read());
  const std::vector<OutputSample> samples = SampleOutputs(readers, width);
  const std::vector<float> weight_sums = WeightMagnitudes(samples, width);
  if (!std::ranges::all_of(weight_sums, [](float sum) { return std::isfinite(sum); })) {
    return InvalidArgument("a weight is infinite or not a number");
  }
  const std::vector<double> input_logs = CentredLogarithms(sums.magnitudes, ties);
  const std::vector<double> weight_logs = CentredLogarithms(weight_sums, ties);

  ChannelFactors best(width, 1);
  double least_loss = INFINITY;
  int best_step = 0;
  // Tries |x|^a for each step's exponent a, or with `duo`, |x|^a / |w|^(1 - a).
  const auto search = [&](int first_step, int end_step, bool duo) -> absl::Status {
    std::vector<ChannelFactors> candidates(end_step - first_step, ChannelFactors(width));
    for (int step = first_step; step < end_step; ++step) {
      const double exponent = static_cast<double>(step) / kExponents;
      for (int k = 0; k < width; ++k) {
        const double power = exponent * input_logs[k] - (duo ? 1 - exponent : 0) * weight_logs[k];
        candidates[step - first_step][k] =
            static_cast<float>(std::clamp(std::exp(power), 1 / kLargestFactor, kLargestFactor));
      }
    }
    std::vector<double> losses(candidates.size());
    for (const OutputSample& sample : samples) {
      SPILLWAY_RETURN_IF_ERROR(AddLosses(device, sample, sums.hessian, candidates, losses));
    }
    for (int step = first_step; step < end_step; ++step) {
      if (!(losses[step - first_step] < least_loss)) continue;
      least_loss = losses[step - first_step];
      best = candidates[step - first_step];
      best_step = step;
    }
    return absl::OkStatus();
  };
  SPILLWAY_RETURN_IF_ERROR(search(0, kExponents, false));
  // The best exponents of the two forms lie close together.
  SPILLWAY_RETURN_IF_ERROR(
      search(std::max(0, best_step - 2), std::min(kExponents, best_step + 3), true));
  return best;
}

absl::StatusOr<Quantized> QuantizeByAwq(Device& device, const Unquantized& source,
                                        const InputStatistics& inputs, bool clip) {
  SPILLWAY_CHECK(source.matrix.inputs == inputs.width());
  SPILLWAY_ASSIGN_OR_RETURN(const InputStatistics::Sums sums, inputs.Read());
  const int groups = CeilDiv(inputs.width(), GroupSizeOf(source));
  const SlabNeeds needs = {.spare_rows = clip ? RowsForClipping(inputs.width(), groups) : 0};
  const auto round = [&](const WeightSlab& slab) {
    if (clip) {
      QueueClipSearch(*device.solver(), sums.hessian, slab);
    } else {
      device.solver()->Run(FitOp{slab.groups, slab.weights, slab.levels});
    }
    slab.RoundToNearest(*device.solver());
  };
  SPILLWAY_ASSIGN_OR_RETURN(QuantizedMatrix matrix, QuantizeInSlabs(device, source, needs, round));
  return WithOutputError(device, source.matrix, std::move(matrix), sums.hessian);
}

}  // namespace spillway
