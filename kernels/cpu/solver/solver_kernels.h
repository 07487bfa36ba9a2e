#pragma once

// The solver's counterpart of kernel_set.h. These kernels need only float32, so there is one set
// for each width of vector.

#include "kernels/api/solver.h"
#include "kernels/cpu/kernel_set.h"

namespace spillway {

// A task of a GEMM is a square tile of the result, and it packs kTileDepth rows of the operands at
// a time. Each side is a multiple of kMinTileSide.
inline constexpr int kMinTileSide = 96;
inline constexpr int kMaxTileSide = 192;
inline constexpr int kTileDepth = 128;

// A thread's copies of both operands. An odd number of cache lines lie between the left's rows.
struct alignas(64) TileOperands {
  std::array<std::array<float, kMaxTileSide + 16>, kTileDepth> left;
  std::array<float, kMaxTileSide * kTileDepth> right;
};

struct SolverKernels {
  // For an op without diagonal blocks.
  void (*multiply)(const GemmOp& op, Interval rows, Interval columns, TileOperands& operands);
  void (*add_magnitudes)(const MagnitudesOp& op, Interval columns);
  void (*apply)(const ColumnOp& op, int row, Interval columns);
};

// clang-format off
namespace portable { extern const SolverKernels kSolverKernels; }
namespace avx2 { extern const SolverKernels kSolverKernels; }
namespace avx512 { extern const SolverKernels kSolverKernels; }
// clang-format on

}  // namespace spillway
