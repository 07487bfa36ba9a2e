#include "kernels/reference/reference_solver.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "kernels/api/solver/column_math.h"
#include "kernels/api/solver/lane_math.h"

namespace spillway::reference {
namespace {

void ScalarGemm(const GemmOp& op) {
  std::vector<float> right(static_cast<size_t>(op.depth) * op.columns);
  const Plane widened = {right.data(), op.columns};
  for (int k = 0; k < op.depth; ++k) {
    ToFloats(op.right.dtype, GemmOp::From(op.right, k, 0).data, op.columns, widened.at(k));
  }
  for (int row = 0; row < op.rows; ++row) {
    const int columns = op.lower_triangle ? row + 1 : op.columns;
    std::vector<double> sums(columns);
    for (int k = 0; k < op.depth; ++k) {
      const double left = ValueAt(op.left, k, row);
      for (int column = 0; column < columns; ++column)
        sums[column] += left * *widened.at(k, column);
    }
    for (int column = 0; column < columns; ++column) {
      float& result = *op.result.at(row, column);
      result = static_cast<float>(op.factor * sums[column] + (op.accumulate ? result : 0));
    }
  }
}

template <typename Task>
void ForEachTask(Extent extent, Task task) {
  for (int row = 0; row < extent.rows; ++row) {
    for (int column = 0; column < extent.columns; ++column) task(row, column);
  }
}

}  // namespace

void ScalarSolver::Run(const GemmOp& op) {
  for (int block = 0; block < op.blocks(); ++block) ScalarGemm(op.Block(block));
}

void ScalarSolver::Run(const MagnitudesOp& op) {
  for (int column = 0; column < op.width; ++column) {
    double sum = op.sums[column];
    for (int row = 0; row < op.rows; ++row) sum += std::abs(ValueAt(op.input, row, column));
    op.sums[column] = static_cast<float>(sum);
  }
}

void ScalarSolver::Run(const FactorBlockOp& op) {
  std::array<double, kSolverBlock> rest{};
  for (int row = op.size - 1; row >= 0; --row) {
    std::copy_n(op.block.at(row), row + 1, rest.begin());
    for (int later = row + 1; later < op.size; ++later) {
      const float* factor = op.block.at(later);
      const double weight = factor[row];
      for (int column = 0; column <= row; ++column) rest[column] -= weight * factor[column];
    }
    const double pivot = std::sqrt(rest[row]);
    for (int column = 0; column <= row; ++column) {
      *op.block.at(row, column) = static_cast<float>(rest[column] / pivot);
    }
  }
}

void ScalarSolver::Run(const ElementOp& op) {
  std::visit(
      [](const auto& held) {
        ForEachTask(held.extent, [&](int row, int column) { held.Apply(row, column); });
      },
      op);
}

void ScalarSolver::Run(const ColumnOp& op) {
  std::visit(
      [](const auto& held) {
        ForEachTask(held.extent(),
                    [&](int row, int column) { ColumnMath<OneLane>::Apply(held, row, column); });
      },
      op);
}

}  // namespace spillway::reference
