// Experts without tensor cores: the same records, decoded to float32.

#include "kernels/cuda/experts/jobs.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/fragments.cuh"

namespace spillway::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kRows = 4;

// Weight `second` of a lane's pair in a strip.
__device__ float PairWeight(const TiledMatrix& matrix, const std::byte* strip, int pair,
                            int second) {
  const int pairs_per_word = 16 / matrix.bits;
  const uint32_t word =
      *reinterpret_cast<const uint32_t*>(strip + WordOffset(Lane(), pair / pairs_per_word));
  const uint32_t field =
      word >> (pair % pairs_per_word * matrix.bits + 16 * second) & ((1U << matrix.bits) - 1);
  if (matrix.bits == 16) return Widen(matrix.dtype, field);
  const std::byte* set =
      strip + kStripCodeBytes + (pair / 16 >> matrix.chunks_per_set_log2) * kScaleSetBytes;
  const uint32_t scale =
      reinterpret_cast<const uint32_t*>(set)[Lane() / 4 * 4 + pair / 4 % 2 * 2 + pair % 2];
  const auto code = static_cast<float>(static_cast<int>(field) - (1 << (matrix.bits - 1)));
  return code * Widen(matrix.dtype, scale & 0xFFFF) + Widen(matrix.dtype, scale >> 16);
}

// A block takes one tile and a few rows of one job, and its warps share out the strips.
__global__ void PlainExpertsKernel(const __grid_constant__ ExpertProduct product,
                                   const __grid_constant__ JobList jobs) {
  __shared__ float4 warp_sums[kWarps][kRows][kTileOutputs / 4];
  AwaitEarlierKernels();
  const JobView job(product, jobs, blockIdx.y);
  const int first_row = blockIdx.z * kRows;
  if (first_row >= job.rows) return;
  const TiledMatrix& matrix = product.matrix;
  const Rows& input = product.rows.input;
  size_t row_starts[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    row_starts[row] = IndexOf(input, job.InputRow(product, min(first_row + row, job.rows - 1)), 0);
  }
  float sums[kRows][4] = {};
  for (int strip = Warp(); strip < matrix.strips_per_tile(); strip += kWarps) {
    const std::byte* weights = job.strips + matrix.offset(blockIdx.x, strip);
    // Each turn takes one input through the lane's four outputs.
    for (int turn = 0; turn < matrix.strip_inputs() / 4; ++turn) {
      const int place = strip * matrix.strip_inputs() + turn / 2 * 8 + Lane() % 4 * 2 + turn % 2;
      if (place >= matrix.inputs) continue;
      const int column = job.order == nullptr ? place : job.order[place];
#pragma unroll
      for (int output = 0; output < 4; ++output) {
        const int pair = turn / 4 * 8 + output / 2 * 4 + turn / 2 % 2 * 2 + output % 2;
        const float weight = PairWeight(matrix, weights, pair, turn % 2);
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          sums[row][output] +=
              weight * LoadValue(input.data, input.dtype, row_starts[row] + column);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kRows * 4; ++i) {
    float sum = sums[i / 4][i % 4];
    sum += __shfl_xor_sync(kAllLanes, sum, 1);
    sum += __shfl_xor_sync(kAllLanes, sum, 2);
    if (Lane() % 4 == 0)
      reinterpret_cast<float*>(warp_sums[Warp()][i / 4])[i % 4 * 8 + Lane() / 4] = sum;
  }
  __syncthreads();
  const int row = threadIdx.x / (kTileOutputs / 4);
  const int quad = threadIdx.x % (kTileOutputs / 4);
  if (row >= kRows || first_row + row >= job.rows) return;
  float4 total = {};
  for (const auto& warp : warp_sums) AddScaled(total, warp[row][quad]);
  FinishOutputs(product.rows, matrix.outputs, job.first_row + first_row + row,
                blockIdx.x * kTileOutputs + quad * 4, total);
}

}  // namespace

cudaError_t PreloadPlainExperts(const LaunchContext& context) {
  return Preload(context, PlainExpertsKernel);
}

cudaError_t RunPlainExperts(const LaunchContext& context, const ExpertProduct& product,
                            const JobList& jobs) {
  const Grid grid = {dim3(product.matrix.tiles(), jobs.count, CeilDiv(product.job_rows, kRows)),
                     kWarps * kWarpSize};
  return Launch(context, PlainExpertsKernel, grid, product, jobs);
}

}  // namespace spillway::cuda
