// Works out how the rows of each chunk act on one another, which does not depend on the state. A
// warp takes one chunk of one key head at a time.

#include <algorithm>

#include "kernels/cuda/delta_net/kernels.h"
#include "kernels/cuda/delta_net/sequence.cuh"
#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kChunkWarps = 4;
constexpr int kMaxChunkBlocks = 64;  // for one head of one sequence
constexpr int kPairs = kChunkRows * kChunkRows;
static_assert(kPairs == 2 * kWarpSize);

// [i][j] is q[i] . k[j] up to the diagonal, and k[i] . k[j] beyond it.
using ChunkDots = float[kChunkRows][kChunkRows];

// A chunk in the workspace. Rows past the last repeat it.
struct ChunkRows {
  __device__ float* operator[](int row) const { return first + min(row, count - 1) * stride; }

  float* first;
  int stride;
  int count;
};

// A reduce-scatter over the warp: each lane keeps half of its sums and hands its partner the
// others, until it has two.
template <int kKept>
__device__ __forceinline__ void ReduceScatter(float (&sums)[kPairs]) {
  const bool upper = (Lane() & kKept / 2) != 0;
#pragma unroll
  for (int i = 0; i < kKept; ++i) {
    const float given = upper ? sums[i] : sums[kKept + i];
    sums[i] = (upper ? sums[kKept + i] : sums[i]) + __shfl_xor_sync(kAllLanes, given, kKept / 2);
  }
  if constexpr (kKept > 2) ReduceScatter<kKept / 2>(sums);
}

__device__ void ComputeDots(const ChunkRows& rows, int key_head, int dim, ChunkDots& dots) {
  float sums[kPairs] = {};
  for (int channel = 4 * Lane(); channel < dim; channel += 4 * kWarpSize) {
    float4 q[kChunkRows];
    float4 k[kChunkRows];
#pragma unroll
    for (int i = 0; i < kChunkRows; ++i) {
      const float* source = rows[i] + 2 * key_head * dim + channel;
      q[i] = *reinterpret_cast<const float4*>(source);
      k[i] = *reinterpret_cast<const float4*>(source + dim);
    }
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const int i = pair / kChunkRows;
      const int j = pair % kChunkRows;
      const float4 left = j <= i ? q[i] : k[i];
      sums[pair] += left.x * k[j].x + left.y * k[j].y + left.z * k[j].z + left.w * k[j].w;
    }
  }
  ReduceScatter<kWarpSize>(sums);
  reinterpret_cast<float2*>(dots)[Lane()] = {sums[0], sums[1]};
}

// Fills in the RowWeights that multiply the delta of row `source`, by running the recurrence on
// that delta alone.
__device__ void Propagate(const ChunkRows& rows, int offset, const ChunkDots& dots, int source) {
  const auto weights_of = [&](int row) {
    return reinterpret_cast<RowWeights*>(rows[row] + offset);
  };
  float decays[kChunkRows];
  float betas[kChunkRows];
#pragma unroll
  for (int i = 0; i < kChunkRows; ++i) {
    decays[i] = i < rows.count ? weights_of(i)->decay : 1.0F;
    betas[i] = weights_of(i)->beta;
  }
  float written[kChunkRows];  // by each row so far, as it has decayed since
  float kept = 1;
#pragma unroll
  for (int i = 0; i < kChunkRows; ++i) {
    kept *= decays[i];
    float error = i == source ? 1.0F : 0.0F;
    float read = 0;
#pragma unroll
    for (int j = 0; j < i; ++j) {
      written[j] *= decays[i];
      error -= dots[j][i] * written[j];
      read += dots[i][j] * written[j];
    }
    written[i] = betas[i] * error;
    if (i < rows.count) weights_of(i)->read[source] = read + dots[i][i] * written[i];
    if (i < rows.count && i == source) weights_of(i)->kept = kept;
  }
#pragma unroll
  for (int i = 0; i < kChunkRows; ++i) {
    if (i < rows.count) weights_of(i)->written[source] = written[i];
  }
}

__global__ void __launch_bounds__(kChunkWarps* kWarpSize)
    DeltaChunksKernel(SPILLWAY_GRID_CONSTANT DeltaNetOp op, DeltaRowLayout layout) {
  __shared__ __align__(16) ChunkDots dots[kChunkWarps];
  const DeltaSequence sequence(op, blockIdx.x);
  const int key_head = blockIdx.y;
  const int group = op.shape.value_heads / op.shape.key_heads;
  AwaitEarlierKernels();

  for (int first = (blockIdx.z * kChunkWarps + Warp()) * kChunkRows; first < sequence.rows();
       first += gridDim.z * kChunkWarps * kChunkRows) {
    const ChunkRows rows = {static_cast<float*>(op.workspace) +
                                static_cast<size_t>(sequence.StepRow(first)) * layout.floats,
                            layout.floats, sequence.rows() - first};
    ComputeDots(rows, key_head, layout.key_dim, dots[Warp()]);
    __syncwarp();
    for (int task = Lane(); task < group * kChunkRows; task += kWarpSize) {
      const int head = key_head * group + task / kChunkRows;
      Propagate(rows, layout.weights + head * DeltaRowLayout::kWeightsFloats, dots[Warp()],
                task % kChunkRows);
    }
    __syncwarp();
  }
  // There is no LetNextKernelStart here: the scan's few blocks spread evenly only over an idle GPU.
}

}  // namespace

cudaError_t PreloadDeltaChunks(const LaunchContext& context) {
  return Preload(context, DeltaChunksKernel);
}

cudaError_t RunDeltaChunks(const LaunchContext& context, const DeltaNetOp& op) {
  const int row_blocks = std::min(CeilDiv(op.max_rows, kChunkWarps * kChunkRows), kMaxChunkBlocks);
  return Launch(context, DeltaChunksKernel,
                {dim3(op.sequence_count, op.shape.key_heads, row_blocks), kChunkWarps * kWarpSize},
                op, DeltaRowLayout(op.shape));
}

}  // namespace spillway::cuda
