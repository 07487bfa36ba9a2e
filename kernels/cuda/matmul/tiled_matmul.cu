#include <algorithm>

#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/tile_pipeline.cuh"

namespace spillway::cuda {
namespace {

// Each split leaves its sums in the workspace, and the last to finish adds them up.
__device__ void FinishSplit(const MatMulOp& op, const TiledMatrix& matrix, const BlockSums& block,
                            int first_row, uint32_t* counters) {
  const int row_quads = matrix.tiles() * kTileOutputs / 4;
  const size_t split_quads = static_cast<size_t>(op.rows) * row_quads;
  float4* split_sums = static_cast<float4*>(op.workspace) +
                       static_cast<size_t>(first_row) * row_quads + block.output / 4;
  for (int row = block.first_row; row < block.rows; row += block.row_step) {
    __stcg(split_sums + row * row_quads + blockIdx.z * split_quads, block.Row(row));
  }
  if (!IsLastToArrive(counters + blockIdx.y * gridDim.x + blockIdx.x, gridDim.z)) return;
  // Several rows at a time, since each load waits for a round trip to the L2 cache.
  constexpr int kBatch = 4;
  for (int row = block.first_row; row < block.rows; row += kBatch * block.row_step) {
    float4 sums[kBatch] = {};
#pragma unroll 4
    for (unsigned split = 0; split < gridDim.z; ++split) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int nearest = row + i * block.row_step < block.rows ? row + i * block.row_step : row;
        AddScaled(sums[i], __ldcg(split_sums + nearest * row_quads + split * split_quads));
      }
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (row + i * block.row_step >= block.rows) break;
      FinishOutputs(op, matrix.outputs, first_row + row + i * block.row_step, block.output,
                    sums[i]);
    }
  }
}

template <DType kType, int kBits, int kRowTiles>
__global__ void __launch_bounds__(kMaxTiledThreads, kRowTiles < 8 ? 2 : 1)
    TiledMatMulKernel(const __grid_constant__ MatMulOp op,
                      const __grid_constant__ Pipeline pipeline, uint32_t* counters) {
  extern __shared__ __align__(128) std::byte ring[];
  LetNextKernelStart();
  const int first_row = blockIdx.x * kMaxBlockRows;
  const Share share = {
      .strips = pipeline.matrix.strips,
      .gather = pipeline.matrix.gather,
      .input = static_cast<const uint16_t*>(op.input.data) + IndexOf(op.input, first_row, 0),
      .rows = min(op.rows - first_row, kMaxBlockRows),
      .column_block = static_cast<int>(blockIdx.y),
      .first_step = static_cast<int>(pipeline.steps * blockIdx.z / gridDim.z),
      .end_step = static_cast<int>(pipeline.steps * (blockIdx.z + 1) / gridDim.z)};
  const auto same_row = [](int row) { return row; };
  const TileMultiplier<kType, kBits, kRowTiles, decltype(same_row)> multiplier(pipeline, share,
                                                                               same_row, ring);
  multiplier.PrefetchWeights();
  AwaitEarlierKernels();
  multiplier.Multiply();
  const BlockSums block(pipeline, share, ring);
  if (gridDim.z > 1) {
    FinishSplit(op, pipeline.matrix, block, first_row, counters);
    return;
  }
  for (int row = block.first_row; row < block.rows; row += block.row_step) {
    FinishOutputs(op, pipeline.matrix.outputs, first_row + row, block.output, block.Row(row));
  }
}

}  // namespace

cudaError_t PreloadTiledMatMul(const LaunchContext& context) {
  return ForEachEncoding([&]<DType kType, int kBits>() {
    return Preload(context, TiledMatMulKernel<kType, kBits, 1>, TiledMatMulKernel<kType, kBits, 2>,
                   TiledMatMulKernel<kType, kBits, 4>, TiledMatMulKernel<kType, kBits, 8>);
  });
}

cudaError_t RunTiledMatMul(const LaunchContext& context, const TiledMatrix& matrix,
                           const Tiling& tiling, const MatMulOp& op) {
  const Pipeline pipeline(matrix, tiling, std::min(op.rows, int{kMaxBlockRows}));
  const Grid grid = {dim3(CeilDiv(op.rows, kMaxBlockRows),
                          CeilDiv(matrix.tiles(), tiling.output_warps), tiling.splits),
                     tiling.output_warps * tiling.input_warps * kWarpSize,
                     SharedBytes(matrix, tiling, op.rows)};
  return WithEncoding(matrix.dtype, matrix.bits, [&]<DType kType, int kBits>() {
    return WithRowTiles(op.rows, [&]<int kRowTiles>() {
      return Launch(context, TiledMatMulKernel<kType, kBits, kRowTiles>, grid, op, pipeline,
                    context.counters);
    });
  });
}

}  // namespace spillway::cuda
