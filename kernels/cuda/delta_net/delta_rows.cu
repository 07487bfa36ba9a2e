// The convolution before DeltaNet's scan and the gated norm after it, for all rows at once. The
// grid is [sequence][head][block of rows].

#include <algorithm>

#include "kernels/cuda/delta_net/kernels.h"
#include "kernels/cuda/delta_net/sequence.cuh"
#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kInputRows = 16;  // that a thread convolves at a time
constexpr int kOutputWarps = 8;
constexpr int kHeadWarps = kMaxDeltaHeadDim / kWarpSize;
// This many fill the GPU with one sequence, yet leave few blocks idle when short sequences are
// batched with a long one.
constexpr int kMaxRowBlocks = 64;
static_assert(kInputRows >= kMaxConvTaps, "only the first rows may read the state's inputs");

// Divides each row's values by their L2 norm over the block, and by the square root of `divisor`.
__device__ void NormaliseRows(float (&values)[kInputRows], float divisor) {
  __shared__ float squares[kHeadWarps][kInputRows];
  __shared__ float scales[kInputRows];
#pragma unroll
  for (int i = 0; i < kInputRows; ++i) {
    const float sum = WarpSum(values[i] * values[i]);
    if (Lane() == 0) squares[Warp()][i] = sum;
  }
  __syncthreads();
  if (threadIdx.x < kInputRows) {
    float sum = 0;
    for (int warp = 0; warp < WarpCount(); ++warp) sum += squares[warp][threadIdx.x];
    scales[threadIdx.x] = rsqrtf((sum + kL2NormEpsilon) * divisor);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kInputRows; ++i) values[i] *= scales[i];
}

// A thread takes one channel. The heads are those of q, then of k, then of v.
__global__ void __launch_bounds__(kMaxDeltaHeadDim)
    DeltaInputsKernel(SPILLWAY_GRID_CONSTANT DeltaNetOp op, DeltaRowLayout layout) {
  LetNextKernelStart();
  const DeltaShape& shape = op.shape;
  const DeltaSequence sequence(op, blockIdx.x);
  const int i = threadIdx.x;
  const int head = blockIdx.y;
  const int value_head = head - 2 * shape.key_heads;
  const bool is_value = value_head >= 0;
  const bool has_channel = i < (is_value ? shape.value_dim : shape.key_dim);
  const bool has_column = i < (is_value ? layout.value_dim : layout.key_dim);
  const int channel =
      i + (is_value ? 2 * shape.keys() + value_head * shape.value_dim : head * shape.key_dim);
  const int column =
      i + (is_value ? layout.values + value_head * layout.value_dim
                    : (head % shape.key_heads * 2 + head / shape.key_heads) * layout.key_dim);
  AwaitEarlierKernels();

  for (int first = blockIdx.z * kInputRows; first < sequence.rows();
       first += gridDim.z * kInputRows) {
    float values[kInputRows] = {};
    if (has_channel) sequence.Convolve(channel, first, values);
    if (!is_value) NormaliseRows(values, head < shape.key_heads ? shape.key_dim : 1);
    const int count = min(sequence.rows() - first, int{kInputRows});
    float* rows = static_cast<float*>(op.workspace) +
                  static_cast<size_t>(sequence.StepRow(first)) * layout.floats;
#pragma unroll
    for (int row = 0; row < kInputRows; ++row) {
      if (has_column && row < count) rows[row * layout.floats + column] = values[row];
    }
    if (is_value && i < count) {
      const float2 gates = sequence.Gates(first + i, value_head);
      auto* weights = reinterpret_cast<RowWeights*>(rows + i * layout.floats + layout.weights);
      weights[value_head].decay = gates.x;
      weights[value_head].beta = gates.y;
    }
  }
  // No other thread reads this channel of the state.
  if (blockIdx.z != 0 || !has_channel) return;
  for (int row = max(sequence.rows() - shape.conv_taps, 0); row < sequence.rows(); ++row) {
    sequence.SaveConvInput(channel, row);
  }
}

// A warp takes one head of one row at a time.
__global__ void __launch_bounds__(kOutputWarps* kWarpSize)
    DeltaOutputsKernel(SPILLWAY_GRID_CONSTANT DeltaNetOp op, DeltaRowLayout layout) {
  LetNextKernelStart();
  const DeltaSequence sequence(op, blockIdx.x);
  const int dim = op.shape.value_dim;
  const int head = blockIdx.y;
  AwaitEarlierKernels();

  for (int row = blockIdx.z * kOutputWarps + Warp(); row < sequence.rows();
       row += gridDim.z * kOutputWarps) {
    const float* read = static_cast<const float*>(op.workspace) +
                        static_cast<size_t>(sequence.StepRow(row)) * layout.floats + layout.values +
                        head * layout.value_dim;
    float values[kHeadWarps] = {};
    float gates[kHeadWarps] = {};
#pragma unroll
    for (int n = 0; n < kHeadWarps; ++n) {
      const int i = n * kWarpSize + Lane();
      if (i < dim) values[n] = read[i];
      if (i < dim) gates[n] = sequence.Z(row, head * dim + i);
    }
    float squares = 0;
#pragma unroll
    for (const float value : values) squares += value * value;
    const float scale = rsqrtf(WarpSum(squares) / dim + op.norm_epsilon);
#pragma unroll
    for (int n = 0; n < kHeadWarps; ++n) {
      const int i = n * kWarpSize + Lane();
      if (i >= dim) break;
      StoreValue(op.output, sequence.StepRow(row), OutputColumn(op, head * dim + i),
                 values[n] * scale * op.norm[i] * gates[n] * Sigmoid(gates[n]));
    }
  }
}

dim3 BlocksFor(const DeltaNetOp& op, int heads, int rows_at_a_time) {
  return dim3(op.sequence_count, heads,
              std::min(CeilDiv(op.max_rows, rows_at_a_time), kMaxRowBlocks));
}

}  // namespace

cudaError_t PreloadDeltaRows(const LaunchContext& context) {
  return Preload(context, DeltaInputsKernel, DeltaOutputsKernel);
}

cudaError_t RunDeltaInputs(const LaunchContext& context, const DeltaNetOp& op) {
  const DeltaRowLayout layout(op.shape);
  const dim3 blocks = BlocksFor(op, 2 * op.shape.key_heads + op.shape.value_heads, kInputRows);
  return Launch(context, DeltaInputsKernel, {blocks, std::max(layout.key_dim, layout.value_dim)},
                op, layout);
}

cudaError_t RunDeltaOutputs(const LaunchContext& context, const DeltaNetOp& op) {
  const dim3 blocks = BlocksFor(op, op.shape.value_heads, kOutputWarps);
  return Launch(context, DeltaOutputsKernel, {blocks, kOutputWarps * kWarpSize}, op,
                DeltaRowLayout(op.shape));
}

}  // namespace spillway::cuda
