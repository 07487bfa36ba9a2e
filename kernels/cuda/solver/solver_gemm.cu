// The solver's GEMM in plain float32, for cards without cuBLAS and for small diagonal blocks.

#include "kernels/cuda/primitives/launch.cuh"
#include "kernels/cuda/primitives/numbers.cuh"
#include "kernels/cuda/solver/kernels.h"

namespace spillway::cuda {
namespace {

// A block computes a square tile, and each of its threads kThreadSide rows of kThreadSide columns.
constexpr int kSide = 128;
constexpr int kThreadSide = 8;
constexpr int kThreadsAcross = kSide / kThreadSide;
constexpr int kGemmThreads = kThreadsAcross * kThreadsAcross;
constexpr int kDepth = 16;
constexpr int kRowsAtOnce = kGemmThreads / kSide;

using Stage = float[kDepth][kSide];

// One thread's part of a stage, held in registers while the stage before it is multiplied.
template <DType kType>
struct Fetched {
  float values[kDepth / kRowsAtOnce];

  // Zero beyond the operand's extent.
  __device__ void Fetch(const Rows& operand, Extent extent, int first_row, int first_column) {
    const int thread = static_cast<int>(threadIdx.x);
    const int column = first_column + thread % kSide;
#pragma unroll
    for (int i = 0; i < kDepth / kRowsAtOnce; ++i) {
      const int row = first_row + i * kRowsAtOnce + thread / kSide;
      const bool inside = row < extent.rows && column < extent.columns;
      values[i] = inside ? LoadValue(operand.data, kType, IndexOf(operand, row, column)) : 0;
    }
  }

  __device__ void Publish(Stage& stage) const {
#pragma unroll
    for (int i = 0; i < kDepth / kRowsAtOnce; ++i) {
      stage[i * kRowsAtOnce + threadIdx.x / kSide][threadIdx.x % kSide] = values[i];
    }
  }
};

// The grid is [diagonal block][down][across].
template <DType kType>
__global__ void __launch_bounds__(kGemmThreads, 2)
    SolverGemmKernel(const GemmOp whole, int down, int across) {
  AwaitEarlierKernels();
  const int tile = static_cast<int>(blockIdx.x);
  const GemmOp op = whole.Block(tile / across / down);
  const int first_row = tile / across % down * kSide;
  const int first_column = tile % across * kSide;
  if (first_row >= op.rows || (op.lower_triangle && first_row < first_column)) return;

  __shared__ __align__(16) Stage left;
  __shared__ __align__(16) Stage right;
  // A thread's columns lie kThreadsAcross apart, so that neighbours touch neighbouring memory.
  const int own_row = static_cast<int>(threadIdx.x) / kThreadsAcross * kThreadSide;
  const int own_column = static_cast<int>(threadIdx.x) % kThreadsAcross;
  float sums[kThreadSide][kThreadSide] = {};
  Fetched<kType> next_left;
  Fetched<kType> next_right;
  next_left.Fetch(op.left, {op.depth, op.rows}, 0, first_row);
  next_right.Fetch(op.right, {op.depth, op.columns}, 0, first_column);
  for (int done = 0; done < op.depth; done += kDepth) {
    next_left.Publish(left);
    next_right.Publish(right);
    __syncthreads();
    next_left.Fetch(op.left, {op.depth, op.rows}, done + kDepth, first_row);
    next_right.Fetch(op.right, {op.depth, op.columns}, done + kDepth, first_column);
#pragma unroll 4
    for (int k = 0; k < kDepth; ++k) {
#pragma unroll
      for (int j = 0; j < kThreadSide; ++j) {
        const float value = right[k][own_column + j * kThreadsAcross];
#pragma unroll
        for (int i = 0; i < kThreadSide; ++i) sums[i][j] += left[k][own_row + i] * value;
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < kThreadSide; ++i) {
#pragma unroll
    for (int j = 0; j < kThreadSide; ++j) {
      const int row = first_row + own_row + i;
      const int column = first_column + own_column + j * kThreadsAcross;
      if (row >= op.rows || column >= op.columns) continue;
      float* result = op.result.at(row, column);
      *result = op.factor * sums[i][j] + (op.accumulate ? *result : 0);
    }
  }
}

auto KernelFor(DType dtype) {
  if (dtype == DType::kF32) return SolverGemmKernel<DType::kF32>;
  return dtype == DType::kF16 ? SolverGemmKernel<DType::kF16> : SolverGemmKernel<DType::kBF16>;
}

}  // namespace

cudaError_t PreloadSolverGemm(const LaunchContext& context) {
  return Preload(context, KernelFor(DType::kF32), KernelFor(DType::kF16), KernelFor(DType::kBF16));
}

cudaError_t RunSolverGemm(const LaunchContext& context, const GemmOp& op) {
  const int down = CeilDiv(op.Block(0).rows, kSide);
  const int across = CeilDiv(op.columns, kSide);
  return Launch(context, KernelFor(op.left.dtype),
                {dim3(op.blocks() * down * across), kGemmThreads}, op, down, across);
}

}  // namespace spillway::cuda
