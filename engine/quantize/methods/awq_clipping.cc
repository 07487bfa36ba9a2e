#include "engine/quantize/methods/methods.h"
#include "engine/quantize/methods/output_error.h"
#include "engine/quantize/methods/slabs.h"

namespace spillway {
namespace {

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
