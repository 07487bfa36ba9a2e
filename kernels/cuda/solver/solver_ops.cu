#include "kernels/api/solver/column_math.h"
#include "kernels/api/solver/lane_math.h"
#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/launch.cuh"
#include "kernels/cuda/primitives/numbers.cuh"
#include "kernels/cuda/solver/kernels.h"

namespace spillway::cuda {
namespace {

// In both kernels that use it, each warp has rows of its own in the block's kWarpSize columns.
constexpr int kSolverWarps = 16;

template <typename Op>
__global__ void __launch_bounds__(kSolverWarps* kWarpSize) ElementKernel(const Op op, int across) {
  AwaitEarlierKernels();
  const int row = static_cast<int>(blockIdx.x) / across * kSolverWarps + Warp();
  const int column = static_cast<int>(blockIdx.x) % across * kWarpSize + Lane();
  if (row < op.extent.rows && column < op.extent.columns) op.Apply(row, column);
}

template <typename Op>
__global__ void ColumnKernel(SPILLWAY_GRID_CONSTANT Op op, Extent extent, int across) {
  AwaitEarlierKernels();
  const int row = static_cast<int>(blockIdx.x) / across;
  const auto column = static_cast<int>(blockIdx.x % across * blockDim.x + threadIdx.x);
  if (column < extent.columns) ColumnMath<OneLane>::Apply(op, row, column);
}

__global__ void __launch_bounds__(kSolverWarps* kWarpSize) MagnitudesKernel(const MagnitudesOp op) {
  AwaitEarlierKernels();
  __shared__ float parts[kSolverWarps][kWarpSize];
  const int column = static_cast<int>(blockIdx.x) * kWarpSize + Lane();
  float sum = 0;
  for (int row = Warp(); column < op.width && row < op.rows; row += kSolverWarps) {
    sum += fabsf(LoadValue(op.input.data, op.input.dtype, IndexOf(op.input, row, column)));
  }
  parts[Warp()][Lane()] = sum;
  __syncthreads();
  if (Warp() != 0 || column >= op.width) return;
  for (int warp = 1; warp < kSolverWarps; ++warp) sum += parts[warp][Lane()];
  op.sums[column] += sum;
}

constexpr int TriangleIndex(int row, int column) { return row * (row + 1) / 2 + column; }

// One block, with a thread for each column.
__global__ void __launch_bounds__(kSolverBlock) FactorBlockKernel(const FactorBlockOp op) {
  AwaitEarlierKernels();
  __shared__ float factor[TriangleIndex(kSolverBlock, 0)];
  __shared__ float pivot;
  const int column = static_cast<int>(threadIdx.x);
  for (int row = op.size - 1; row >= 0; --row) {
    float rest = 0;
    if (column <= row) {
      float known = 0;
      for (int later = row + 1; later < op.size; ++later) {
        known += factor[TriangleIndex(later, row)] * factor[TriangleIndex(later, column)];
      }
      rest = *op.block.at(row, column) - known;
    }
    if (column == row) pivot = sqrtf(rest);
    __syncthreads();
    if (column <= row)
      *op.block.at(row, column) = factor[TriangleIndex(row, column)] = rest / pivot;
    __syncthreads();
  }
}

template <typename... Elements, typename... Columns>
cudaError_t PreloadEach(const LaunchContext& context, const std::variant<Elements...>& /*kinds*/,
                        const std::variant<Columns...>& /*kinds*/) {
  return Preload(context, MagnitudesKernel, FactorBlockKernel, ElementKernel<Elements>...,
                 ColumnKernel<Columns>...);
}

template <typename Op>
cudaError_t LaunchElements(const LaunchContext& context, const Op& op) {
  const int across = CeilDiv(op.extent.columns, kWarpSize);
  const Grid grid = {dim3(CeilDiv(op.extent.rows, kSolverWarps) * across),
                     kSolverWarps * kWarpSize};
  return Launch(context, ElementKernel<Op>, grid, op, across);
}

template <typename Op>
cudaError_t LaunchColumns(const LaunchContext& context, const Op& op) {
  const Extent extent = op.extent();
  // One row is a long task for few threads, which small blocks spread over the card.
  const int threads = extent.rows == 1 ? kWarpSize : 4 * kWarpSize;
  const int across = CeilDiv(extent.columns, threads);
  return Launch(context, ColumnKernel<Op>, {dim3(extent.rows * across), threads}, op, extent,
                across);
}

}  // namespace

cudaError_t PreloadSolverOps(const LaunchContext& context) {
  return PreloadEach(context, ElementOp(), ColumnOp());
}

cudaError_t RunMagnitudes(const LaunchContext& context, const MagnitudesOp& op) {
  return Launch(context, MagnitudesKernel,
                {dim3(CeilDiv(op.width, kWarpSize)), kSolverWarps * kWarpSize}, op);
}

cudaError_t RunFactorBlock(const LaunchContext& context, const FactorBlockOp& op) {
  return Launch(context, FactorBlockKernel, {dim3(1), kSolverBlock}, op);
}

cudaError_t RunElementOp(const LaunchContext& context, const ElementOp& op) {
  return std::visit([&](const auto& held) { return LaunchElements(context, held); }, op);
}

cudaError_t RunColumnOp(const LaunchContext& context, const ColumnOp& op) {
  return std::visit([&](const auto& held) { return LaunchColumns(context, held); }, op);
}

}  // namespace spillway::cuda
