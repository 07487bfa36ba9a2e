#include "engine/quantize/methods/input_statistics.h"

#include <algorithm>
#include <cmath>

#include "engine/quantize/methods/solver_memory.h"

namespace spillway {

absl::StatusOr<InputStatistics> InputStatistics::Create(Device& device, int width) {
  SPILLWAY_CHECK(width > 0);
  InputStatistics created;
  created.device_ = &device;
  created.width_ = width;
  const int rows = width + 2;
  const int stride = PaddedColumns(width);
  SPILLWAY_ASSIGN_OR_RETURN(
      created.memory_, AllocateForSolver(device, {SolverAllocation(created.sums_, rows, stride)}));
  device.solver()->Run(ClearOp{{rows, stride}, created.sums_});
  return created;
}

void InputStatistics::Add(const Rows& input, int rows) {
  if (rows == 0) return;
  Solver& solver = *device_->solver();
  solver.Run(GemmOp{.rows = width_,
                    .columns = width_,
                    .depth = rows,
                    .left = input,
                    .right = input,
                    .result = sums_,
                    .accumulate = true,
                    .lower_triangle = true});
  solver.Run(MagnitudesOp{rows, width_, input, magnitudes()});
  tokens_ += rows;
}

absl::Status InputStatistics::DivideInputs(std::span<const float> divisors) {
  SPILLWAY_CHECK(std::ssize(divisors) == width_);
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<float> divided,
                            DownloadFloats(*device_, magnitudes(), width_));
  std::vector<float> factors(width_);
  for (int input = 0; input < width_; ++input) {
    factors[input] = 1 / divisors[input];
    divided[input] *= std::abs(factors[input]);
  }
  QueueUpload(*device_, magnitudes(), divided);
  QueueUpload(*device_, spare_row(), factors);
  device_->solver()->Run(ArrangeOp{
      .extent = {width_, width_}, .source = sums_, .factors = spare_row(), .target = sums_});
  return device_->InsertFence()->Wait();
}

absl::StatusOr<InputStatistics::Sums> InputStatistics::Read() const {
  device_->solver()->Run(
      MirrorOp{.extent = {width_, width_}, .matrix = sums_, .diagonal = spare_row()});
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<float> rows,
                            DownloadFloats(*device_, magnitudes(), sums_.stride + width_));
  if (!std::ranges::all_of(rows, [](float sum) { return std::isfinite(sum); })) {
    return InvalidArgument("its inputs on the calibration text are infinite or not a number");
  }
  return Sums{.hessian = sums_,
              .squares = {rows.end() - width_, rows.end()},
              .magnitudes = {rows.begin(), rows.begin() + width_}};
}

}  // namespace spillway
