#include "engine/quantize/methods/error_feedback.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/quantize/methods/solver_memory.h"

namespace spillway {
namespace {

constexpr double kLeastRaisedDamping = 1e-4;
// A pivot this far below its diagonal entry is float32's rounding noise.
constexpr double kLeastPivotShare = 1e-6;

std::vector<int32_t> OrderByDescendingSquares(const std::vector<float>& squares) {
  std::vector<int32_t> order(squares.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int32_t input) { return squares[input]; });
  if (std::ranges::is_sorted(order)) order.clear();
  return order;
}

// Leaves the L of H = L^T L in the lower triangle.
void QueueCholesky(Solver& solver, Plane matrix, int size) {
  for (int first = RoundUp(size, kSolverBlock) - kSolverBlock; first >= 0; first -= kSolverBlock) {
    const int rows = std::min(kSolverBlock, size - first);
    const Plane block = matrix.From(first, first);
    solver.Run(FactorBlockOp{rows, block});
    if (first == 0) break;
    const Plane beside = matrix.From(first);
    solver.Run(SolveOp{.rows = rows, .columns = first, .factor = block, .values = beside});
    solver.Run(GemmOp{.rows = first,
                      .columns = first,
                      .depth = rows,
                      .left = beside.rows(),
                      .right = beside.rows(),
                      .result = matrix,
                      .factor = -1,
                      .accumulate = true,
                      .lower_triangle = true});
  }
}

}  // namespace

absl::StatusOr<ErrorFeedback> FactorHessian(Device& device, const InputStatistics::Sums& sums,
                                            const GptqSettings& settings) {
  const int size = static_cast<int>(sums.squares.size());
  ErrorFeedback feedback = {.damping = settings.damping};
  if (settings.act_order) feedback.input_order = OrderByDescendingSquares(sums.squares);
  int32_t* order = nullptr;
  float* factors = nullptr;
  float* ridge = nullptr;
  float* pivots = nullptr;
  SPILLWAY_ASSIGN_OR_RETURN(
      feedback.memory,
      AllocateForSolver(device, {SolverAllocation(feedback.matrix, size, PaddedColumns(size)),
                                 SolverAllocation(order, feedback.input_order.size()),
                                 SolverAllocation(factors, size), SolverAllocation(ridge, size),
                                 SolverAllocation(pivots, size)}));
  // The Hessian is scaled to a mean diagonal of 1.
  const double mean = std::accumulate(sums.squares.begin(), sums.squares.end(), 0.0) / size;
  const double unit = mean > 0 ? mean : 1;
  const std::vector<float> host_factors(size, static_cast<float>(1 / std::sqrt(unit)));
  QueueUpload(device, order, feedback.input_order);
  QueueUpload(device, factors, host_factors);
  const auto diagonal = [&](int place) {
    return sums.squares[order == nullptr ? place : feedback.input_order[place]] / unit;
  };

  Solver& solver = *device.solver();
  const Extent whole = {size, size};
  while (true) {
    // An input that was always zero passes on no error and takes none, so its weights are rounded.
    std::vector<float> host_ridge(size);
    for (int place = 0; place < size; ++place) {
      host_ridge[place] = diagonal(place) > 0 ? static_cast<float>(feedback.damping) : 1;
    }
    QueueUpload(device, ridge, host_ridge);
    solver.Run(ArrangeOp{whole, sums.hessian, order, factors, ridge, feedback.matrix});
    QueueCholesky(solver, feedback.matrix, size);
    solver.Run(MirrorOp{whole, feedback.matrix, /*unit_diagonal=*/true, pivots});
    SPILLWAY_ASSIGN_OR_RETURN(const std::vector<float> roots, DownloadFloats(device, pivots, size));
    int sound = 0;
    while (sound < size && std::pow(roots[sound], 2) > kLeastPivotShare * diagonal(sound)) ++sound;
    if (sound == size) return feedback;
    // No row sums to this much, so a finite Hessian would be positive definite with this damping.
    if (!(feedback.damping < 2.0 * size)) {
      return InvalidArgument("its inputs on the calibration text are too large to work with");
    }
    feedback.damping = std::max(10 * feedback.damping, kLeastRaisedDamping);
  }
}

}  // namespace spillway
