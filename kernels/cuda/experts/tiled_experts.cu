#include "kernels/cuda/experts/jobs.cuh"
#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/tile_pipeline.cuh"

namespace spillway::cuda {
namespace {

// A block takes some outputs of one job. Float16 means gate and up, and bfloat16 means down.
template <DType kType, int kBits, int kRowTiles>
__global__ void __launch_bounds__(kMaxTiledThreads, kRowTiles < 8 ? 2 : 1)
    TiledExpertsKernel(const __grid_constant__ ExpertProduct product,
                       const __grid_constant__ Pipeline pipeline,
                       const __grid_constant__ JobList jobs) {
  extern __shared__ __align__(128) std::byte ring[];
  __shared__ int input_rows[kRowTiles * 8];
  // Down cannot start until routing is over, so it may read its job and weights without waiting.
  constexpr bool kFollowsRouting = kType == DType::kF16;
  if (kFollowsRouting) AwaitEarlierKernels();
  LetNextKernelStart();
  const JobView job(product, jobs, blockIdx.y);
  if (job.rows == 0) {
    AwaitEarlierKernels();
    return;
  }
  const Share share = {.strips = job.strips,
                       .gather = job.order,
                       .input = static_cast<const uint16_t*>(product.rows.input.data),
                       .rows = job.rows,
                       .column_block = static_cast<int>(blockIdx.x),
                       .first_step = 0,
                       .end_step = pipeline.steps};
  const auto row_of = [first_row = job.first_row](int row) {
    return kFollowsRouting ? input_rows[row] : first_row + row;
  };
  const TileMultiplier<kType, kBits, kRowTiles, decltype(row_of)> multiplier(pipeline, share,
                                                                             row_of, ring);
  multiplier.PrefetchWeights();
  if (kFollowsRouting) {
    if (static_cast<int>(threadIdx.x) < job.rows)
      input_rows[threadIdx.x] = job.InputRow(product, threadIdx.x);
    __syncthreads();
  } else {
    AwaitEarlierKernels();
  }
  multiplier.Multiply();
  const BlockSums block(pipeline, share, ring);
  for (int row = block.first_row; row < block.rows; row += block.row_step) {
    FinishOutputs(product.rows, pipeline.matrix.outputs, job.first_row + row, block.output,
                  block.Row(row));
  }
}

}  // namespace

cudaError_t PreloadTiledExperts(const LaunchContext& context) {
  return ForEachEncoding([&]<DType kType, int kBits>() {
    return Preload(context, TiledExpertsKernel<kType, kBits, 1>,
                   TiledExpertsKernel<kType, kBits, 2>, TiledExpertsKernel<kType, kBits, 4>,
                   TiledExpertsKernel<kType, kBits, 8>);
  });
}

cudaError_t RunTiledExperts(const LaunchContext& context, const ExpertProduct& product,
                            const JobList& jobs) {
  const TiledMatrix& matrix = product.matrix;
  const Tiling tiling = ChooseExpertTiling(context, matrix, product.job_rows, jobs.count);
  const Pipeline pipeline(matrix, tiling, product.job_rows);
  const Grid grid = {dim3(CeilDiv(matrix.tiles(), tiling.output_warps), jobs.count),
                     tiling.output_warps * tiling.input_warps * kWarpSize,
                     SharedBytes(matrix, tiling, product.job_rows)};
  return WithEncoding(matrix.dtype, matrix.bits, [&]<DType kType, int kBits>() {
    return WithRowTiles(product.job_rows, [&]<int kRowTiles>() {
      return Launch(context, TiledExpertsKernel<kType, kBits, kRowTiles>, grid, product, pipeline,
                    jobs);
    });
  });
}

}  // namespace spillway::cuda
