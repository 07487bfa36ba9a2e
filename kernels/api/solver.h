#pragma once

// The linear algebra of the quantizers (GPTQ, AWQ, HQQ). Every pointer is device memory.

#include "kernels/api/ops.h"
#include "kernels/api/solver/column_ops.h"
#include "kernels/api/solver/element_ops.h"

namespace spillway {

// result[i][j] = factor * the sum over k of left[k][i] * right[k][j], in float32
struct GemmOp {
  int rows = 0;
  int columns = 0;
  int depth = 0;
  Rows left;   // [depth][rows]
  Rows right;  // [depth][columns], of the same type
  Plane result;
  float factor = 1;
  bool accumulate = false;
  // For a square result. The entries above its diagonal become undefined.
  bool lower_triangle = false;
  // If set, `left` is square, and counts as zero outside diagonal blocks of this size.
  int block_size = 0;

  [[nodiscard]] constexpr int blocks() const {
    return block_size == 0 ? 1 : CeilDiv(rows, block_size);
  }

  // The plain GEMM of one of those diagonal blocks.
  [[nodiscard]] constexpr GemmOp Block(int index) const {
    if (block_size == 0) return *this;
    const int first = index * block_size;
    GemmOp block = *this;
    block.block_size = 0;
    block.rows = block.depth = rows - first < block_size ? rows - first : block_size;
    block.left = From(left, first, first);
    block.right = From(right, first, 0);
    block.result = result.From(first);
    return block;
  }

  static constexpr Rows From(const Rows& whole, int row, int column) {
    const size_t skipped = static_cast<size_t>(row) * whole.stride + column;
    return {static_cast<std::byte*>(whole.data) + skipped * SizeOf(whole.dtype), whole.dtype,
            whole.stride};
  }
};

// sums[j] += the sum over r of |input[r][j]|
struct MagnitudesOp {
  int rows = 0;
  int width = 0;
  Rows input;
  float* sums = nullptr;
};

// Replaces the lower triangle of a symmetric H with the L for which H = L^T L. That is Cholesky's
// factorization, from the last row up. If H is not positive definite, a diagonal entry becomes
// zero or NaN.
struct FactorBlockOp {
  int size = 0;  // at most kSolverBlock
  Plane block;
};

// Runs these ops on the queue of the device that owns it.
class Solver {
 public:
  virtual ~Solver() = default;

  virtual void Run(const GemmOp& op) = 0;
  virtual void Run(const MagnitudesOp& op) = 0;
  virtual void Run(const FactorBlockOp& op) = 0;
  virtual void Run(const ElementOp& op) = 0;
  virtual void Run(const ColumnOp& op) = 0;
};

}  // namespace spillway
