#include "base/sizes.h"
#include "kernels/cuda/primitives/launch.cuh"
#include "kernels/cuda/primitives/numbers.cuh"
#include "kernels/cuda/small_ops/kernels.h"

namespace spillway::cuda {
namespace {

constexpr int kGateThreads = 256;

__device__ const float* GatedRow(const float* projected, const HeadShape& shape, size_t row) {
  return projected + row * 2 * (shape.heads + shape.kv_heads) * shape.head_dim;
}

__global__ void StripGatesKernel(StripGatesOp op, int width) {
  LetNextKernelStart();
  const size_t row = blockIdx.x;
  const int column = blockIdx.y * kGateThreads + threadIdx.x;
  const int gates_before = min(column / op.shape.head_dim, op.shape.heads) * op.shape.head_dim;
  AwaitEarlierKernels();
  if (column >= width) return;
  op.qkv[row * width + column] = GatedRow(op.projected, op.shape, row)[column + gates_before];
}

__global__ void ApplyGatesKernel(ApplyGatesOp op, int width) {
  LetNextKernelStart();
  const int row = blockIdx.x;
  const int channel = blockIdx.y * kGateThreads + threadIdx.x;
  const int column = op.places == nullptr || channel >= width ? channel : op.places[channel];
  AwaitEarlierKernels();
  if (channel >= width) return;
  const int dim = op.shape.head_dim;
  const float gate = GatedRow(op.projected, op.shape, row)[channel + (channel / dim + 1) * dim];
  const Rows& rows = op.attended;
  const float attended = LoadValue(rows.data, rows.dtype, IndexOf(rows, row, column));
  StoreValue(rows, row, column, attended * Sigmoid(gate));
}

Grid ThreadForEach(int rows, int width) {
  return {dim3(rows, CeilDiv(width, kGateThreads)), kGateThreads};
}

}  // namespace

cudaError_t PreloadAttentionGates(const LaunchContext& context) {
  return Preload(context, StripGatesKernel, ApplyGatesKernel);
}

cudaError_t RunStripGates(const LaunchContext& context, const StripGatesOp& op) {
  const int width = (op.shape.heads + 2 * op.shape.kv_heads) * op.shape.head_dim;
  return Launch(context, StripGatesKernel, ThreadForEach(op.rows, width), op, width);
}

cudaError_t RunApplyGates(const LaunchContext& context, const ApplyGatesOp& op) {
  const int width = op.shape.heads * op.shape.head_dim;
  return Launch(context, ApplyGatesKernel, ThreadForEach(op.rows, width), op, width);
}

}  // namespace spillway::cuda
