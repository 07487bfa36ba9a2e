// The slow fallback matmul: any shape, width and grouping, in float32 and 48 KiB of shared memory.

#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/plain_weights.cuh"
#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kPlainRows = 8;
constexpr int kPlainWarps = 16;

__device__ inline void MultiplyAccumulate(float (&sums)[kPlainRows], const MatMulOp& op, int column,
                                          float weight) {
  const int first_row = blockIdx.x * kPlainRows;
#pragma unroll
  for (int row = 0; row < kPlainRows; ++row) {
    if (first_row + row >= op.rows) break;
    sums[row] += weight * static_cast<const float*>(
                              op.input.data)[IndexOf(op.input, first_row + row, column)];
  }
}

// Codes lie output by output, so lanes take outputs and warps take runs of inputs.
__global__ void QuantizedKernel(PlainMatrix matrix, MatMulOp op) {
  __shared__ float4 warp_sums[kPlainWarps][kPlainRows][kWarpSize / 4];
  LetNextKernelStart();
  AwaitEarlierKernels();
  const int output = min(static_cast<int>(blockIdx.y) * kWarpSize + Lane(), matrix.outputs - 1);
  const int run = CeilDiv(matrix.inputs, kPlainWarps);
  float sums[kPlainRows] = {};
#pragma unroll 4
  for (int place = Warp() * run; place < min(matrix.inputs, (Warp() + 1) * run); ++place) {
    const int input = InputAt(matrix, place);
    const size_t group = GroupOf(matrix, place, output);
    const auto code = static_cast<float>(CodeOf(matrix, input, output));
    MultiplyAccumulate(sums, op, matrix.input_is_ordered ? place : input,
                       (code - matrix.zeros[group]) * matrix.scales[group]);
  }
#pragma unroll
  for (int row = 0; row < kPlainRows; ++row) {
    reinterpret_cast<float*>(warp_sums[Warp()][row])[Lane()] = sums[row];
  }
  __syncthreads();
  const int row = threadIdx.x / (kWarpSize / 4);
  const int quad = threadIdx.x % (kWarpSize / 4);
  const int op_row = blockIdx.x * kPlainRows + row;
  if (row >= kPlainRows || op_row >= op.rows) return;
  float4 total = {};
  for (const auto& warp : warp_sums) AddScaled(total, warp[row][quad]);
  FinishOutputs(op, matrix.outputs, op_row, blockIdx.y * kWarpSize + quad * 4, total);
}

// Dense values lie input by input, so lanes take inputs and warps take outputs.
__global__ void DenseKernel(PlainMatrix matrix, MatMulOp op) {
  __shared__ float4 totals[kPlainRows][kPlainWarps / 4];
  LetNextKernelStart();
  AwaitEarlierKernels();
  const size_t output =
      min(static_cast<int>(blockIdx.y) * kPlainWarps + Warp(), matrix.outputs - 1);
  float sums[kPlainRows] = {};
#pragma unroll 4
  for (int input = Lane(); input < matrix.inputs; input += kWarpSize) {
    MultiplyAccumulate(sums, op, input,
                       LoadValue(matrix.values, matrix.dtype, output * matrix.inputs + input));
  }
#pragma unroll
  for (int row = 0; row < kPlainRows; ++row) {
    const float total = WarpSum(sums[row]);
    if (Lane() == 0) reinterpret_cast<float*>(totals[row])[Warp()] = total;
  }
  __syncthreads();
  const int row = threadIdx.x / (kPlainWarps / 4);
  const int quad = threadIdx.x % (kPlainWarps / 4);
  const int op_row = blockIdx.x * kPlainRows + row;
  if (row >= kPlainRows || op_row >= op.rows) return;
  FinishOutputs(op, matrix.outputs, op_row, blockIdx.y * kPlainWarps + quad * 4, totals[row][quad]);
}

}  // namespace

cudaError_t PreloadPlainMatMul(const LaunchContext& context) {
  return Preload(context, QuantizedKernel, DenseKernel);
}

cudaError_t RunPlainMatMul(const LaunchContext& context, const PlainMatrix& matrix,
                           const MatMulOp& op) {
  const bool dense = matrix.values != nullptr;
  const Grid grid = {
      dim3(CeilDiv(op.rows, kPlainRows), CeilDiv(matrix.outputs, dense ? kPlainWarps : kWarpSize)),
      kPlainWarps * kWarpSize};
  return Launch(context, dense ? DenseKernel : QuantizedKernel, grid, matrix, op);
}

}  // namespace spillway::cuda
