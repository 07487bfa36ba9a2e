#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "kernels/reference/reference_ops.h"

namespace spillway::reference {
namespace {

void ChooseExperts(const RouteOp& op, std::span<const float> logits, Choice* choices) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    for (int k = 0; k < op.top_k; ++k) choices[k] = {k, std::numeric_limits<float>::quiet_NaN()};
    return;
  }
  std::vector<int> ranked(op.experts);
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::stable_sort(ranked, [&](int a, int b) { return logits[a] > logits[b]; });
  const auto share = [&](int rank) {
    return std::exp(double{logits[ranked[rank]]} - logits[ranked[0]]);
  };
  double total = 0;
  for (int k = 0; k < (op.normalise_weights ? op.top_k : op.experts); ++k) total += share(k);
  for (int k = 0; k < op.top_k; ++k) choices[k] = {ranked[k], static_cast<float>(share(k) / total)};
}

// Each expert's first place, and then the number of places.
std::vector<int> FirstPlaces(const RouteOp& op) {
  std::vector<int> firsts(op.experts + 1);
  for (int i = 0; i < op.rows * op.top_k; ++i) ++firsts[op.choices[i].expert + 1];
  std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
  return firsts;
}

void WritePlaces(const RouteOp& op) {
  std::vector<int> next = FirstPlaces(op);
  for (int i = 0; i < op.rows * op.top_k; ++i) {
    op.places[i] = next[op.choices[i].expert]++;
    op.place_rows[op.places[i]] = i / op.top_k;
  }
}

void WriteJobs(const RouteOp& op) {
  const std::vector<int> firsts = FirstPlaces(op);
  const int job_rows = JobRows(firsts.back(), op.experts);
  ExpertJob* job = op.jobs;
  for (int expert = 0; expert < op.experts; ++expert) {
    for (int place = firsts[expert]; place < firsts[expert + 1]; place += job_rows) {
      *job++ = {op.records + expert * op.record_bytes, place,
                static_cast<int16_t>(std::min(job_rows, firsts[expert + 1] - place))};
    }
  }
  std::fill(job, op.jobs + MaxJobs(firsts.back(), op.experts), ExpertJob{});
}

double CombinedChoices(const CombineOp& op, int row, int column) {
  double sum = 0;
  for (int i = row * op.top_k; i < (row + 1) * op.top_k; ++i) {
    for (int slice = 0; slice < op.slices; ++slice) {
      if (op.skipped.contains(op.choices[i].expert * op.slices + slice)) continue;
      const size_t output = static_cast<size_t>(slice) * op.rows * op.top_k + op.places[i];
      sum += double{op.choices[i].weight} * op.outputs[output * op.width + column];
    }
  }
  return sum;
}

}  // namespace

void PublishChoices(const RouteOp& op) {
  if (op.rows == 0) return;
  if (op.places != nullptr) WritePlaces(op);
  if (op.jobs != nullptr) WriteJobs(op);
  if (op.host_choices != nullptr) std::copy_n(op.choices, op.rows * op.top_k, op.host_choices);
  if (op.host_input != nullptr) {
    std::memcpy(op.host_input, op.input.data, SizeOf(op.input.dtype) * op.rows * op.input.stride);
  }
}

void Route(const RouteOp& op) {
  for (int row = 0; row < op.rows; ++row) {
    const std::span logits(op.logits + static_cast<size_t>(row) * op.stride(), op.experts);
    ChooseExperts(op, logits, op.choices + row * op.top_k);
  }
  PublishChoices(op);
}

void Combine(const CombineOp& op) {
  for (int row = 0; row < op.rows; ++row) {
    for (int column = 0; column < op.width; ++column) {
      const size_t i = static_cast<size_t>(row) * op.width + column;
      double sum = op.residual[i] + CombinedChoices(op, row, column);
      if (op.extra != nullptr) sum += op.extra[i];
      if (op.shared != nullptr) sum += op.shared[i] / (1 + std::exp(-double{op.SharedGate(row)}));
      op.residual[i] = static_cast<float>(sum);
    }
  }
}

}  // namespace spillway::reference
