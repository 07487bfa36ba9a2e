// A whole DeltaNet step for one row. A block takes one value head, and holds its matrix in
// registers: a warp has every sixteenth key, and a lane four columns.

#include "kernels/cuda/delta_net/kernels.h"
#include "kernels/cuda/delta_net/sequence.cuh"
#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kDim = 4 * kWarpSize;  // the largest head
constexpr int kDecodeWarps = 16;
constexpr int kDecodeThreads = kDecodeWarps * kWarpSize;
constexpr int kWarpKeys = kDim / kDecodeWarps;
constexpr int kSectorFloats = 8;

// Before the matrix is read, each kDim threads prepare one of these.
enum Part : uint8_t { kQuery, kKey, kValue, kGates };

struct DecodeShared {
  float4 key_sums[kDecodeWarps][kWarpSize];  // each warp's part of S^T k
  float4 query_sums[kDecodeWarps][kWarpSize];
  alignas(16) float inputs[kGates][kDim];  // not yet scaled, and padded with zeros
  alignas(16) float corrections[kDim];
  float squares[kDim / kWarpSize];
  float2 gates;
};

// The channel that this thread convolves, or -1.
__device__ int ChannelOf(const DeltaShape& shape, int head) {
  const int part = threadIdx.x / kDim;
  const int i = threadIdx.x % kDim;
  if (part == kGates || i >= (part == kValue ? shape.value_dim : shape.key_dim)) return -1;
  return part * shape.keys() + i +
         (part == kValue ? head * shape.value_dim : KeyHeadOf(shape, head) * shape.key_dim);
}

// A prefetch is safe while earlier kernels still write, and a load would not be.
__device__ void PrefetchHead(const DeltaNetOp& op, const DeltaSequence& sequence, int head,
                             int channel) {
  const int floats = op.shape.key_dim * op.shape.value_dim;
  for (int i = threadIdx.x * kSectorFloats; i < floats; i += kDecodeThreads * kSectorFloats) {
    Prefetch(sequence.Matrix(head) + i);
  }
  if (threadIdx.x == kGates * kDim) {
    Prefetch(op.decay_rates + head);
    Prefetch(op.step_biases + head);
  }
  if (channel < 0 || threadIdx.x % kSectorFloats != 0) return;
  for (int tap = 0; tap < op.shape.conv_taps; ++tap) {
    Prefetch(sequence.Slot(tap) + channel);
    Prefetch(op.conv_weights + tap * op.shape.conv_channels() + channel);
  }
}

// For the first kDim threads, one for each column. Returns the updated matrix's S^T q, which is the
// decayed one's plus (k . q) times the correction, so S^T k and S^T q need only one reduction.
__device__ float SolveColumn(DecodeShared& shared, int key_dim) {
  float qq = 0;
  float kk = 0;
  float qk = 0;
#pragma unroll
  for (int i = 0; i < kDim; i += kWarpSize) {
    const float q = shared.inputs[kQuery][i + Lane()];
    const float k = shared.inputs[kKey][i + Lane()];
    qq += q * q;
    kk += k * k;
    qk += q * k;
  }
  const float query_scale = rsqrtf((WarpSum(qq) + kL2NormEpsilon) * key_dim);
  const float key_scale = rsqrtf(WarpSum(kk) + kL2NormEpsilon);
  float projection = 0;
  float read = 0;
#pragma unroll
  for (int warp = 0; warp < kDecodeWarps; ++warp) {
    projection += reinterpret_cast<const float*>(shared.key_sums[warp])[threadIdx.x];
    read += reinterpret_cast<const float*>(shared.query_sums[warp])[threadIdx.x];
  }
  const float decay = shared.gates.x;
  const float error = shared.inputs[kValue][threadIdx.x] - decay * key_scale * projection;
  const float correction = shared.gates.y * error * key_scale;
  shared.corrections[threadIdx.x] = correction;
  return (decay * read + WarpSum(qk) * correction) * query_scale;
}

__global__ void __launch_bounds__(kDecodeThreads, 2)
    DeltaDecodeKernel(SPILLWAY_GRID_CONSTANT DeltaNetOp op) {
  __shared__ DecodeShared shared;
  LetNextKernelStart();
  const DeltaShape& shape = op.shape;
  const DeltaSequence sequence(op, blockIdx.x / shape.value_heads);
  const int head = blockIdx.x % shape.value_heads;
  const int part = threadIdx.x / kDim;
  const int channel = ChannelOf(shape, head);
  PrefetchHead(op, sequence, head, channel);
  const bool has_output = static_cast<int>(threadIdx.x) < shape.value_dim;
  const int output_channel = head * shape.value_dim + threadIdx.x;
  const int output_column = has_output ? OutputColumn(op, output_channel) : 0;
  const float norm = has_output ? op.norm[threadIdx.x] : 0.0F;
  AwaitEarlierKernels();

  const float z = has_output ? sequence.Z(0, output_channel) : 0.0F;
  float input[1] = {};
  if (channel >= 0) {
    sequence.Convolve(channel, 0, input);
    const bool leads_key_head = head % (shape.value_heads / shape.key_heads) == 0;
    if (part == kValue || leads_key_head) sequence.SaveConvInput(channel, 0);
  }
  if (part != kGates) shared.inputs[part][threadIdx.x % kDim] = input[0];
  if (threadIdx.x == kGates * kDim) shared.gates = sequence.Gates(0, head);

  const int quads = shape.value_dim / 4;
  float4* stored = reinterpret_cast<float4*>(sequence.Matrix(head));
  const auto key_of = [](int i) { return i * kDecodeWarps + Warp(); };
  const auto holds = [&](int i) { return Lane() < quads && key_of(i) < shape.key_dim; };
  float4 matrix[kWarpKeys] = {};
#pragma unroll
  for (int i = 0; i < kWarpKeys; ++i) {
    if (holds(i) && sequence.earlier_tokens() > 0) matrix[i] = stored[key_of(i) * quads + Lane()];
  }
  __syncthreads();

  float4 key_sum = {};
  float4 query_sum = {};
#pragma unroll
  for (int i = 0; i < kWarpKeys; ++i) {
    AddScaled(key_sum, matrix[i], shared.inputs[kKey][key_of(i)]);
    AddScaled(query_sum, matrix[i], shared.inputs[kQuery][key_of(i)]);
  }
  shared.key_sums[Warp()][Lane()] = key_sum;
  shared.query_sums[Warp()][Lane()] = query_sum;
  __syncthreads();

  float read = 0;
  if (threadIdx.x < kDim) {
    read = SolveColumn(shared, shape.key_dim);
    const float squares = WarpSum(read * read);
    if (Lane() == 0) shared.squares[Warp()] = squares;
  }
  __syncthreads();

  const float4 corrections = reinterpret_cast<const float4*>(shared.corrections)[Lane()];
#pragma unroll
  for (int i = 0; i < kWarpKeys; ++i) {
    float4 updated = {};
    AddScaled(updated, matrix[i], shared.gates.x);
    AddScaled(updated, corrections, shared.inputs[kKey][key_of(i)]);
    if (holds(i)) stored[key_of(i) * quads + Lane()] = updated;
  }
  if (!has_output) return;
  float squares = 0;
  for (const float warp_squares : shared.squares) squares += warp_squares;
  const float scale = rsqrtf(squares / shape.value_dim + op.norm_epsilon);
  StoreValue(op.output, sequence.StepRow(0), output_column, read * scale * norm * z * Sigmoid(z));
}

}  // namespace

bool FitsDeltaDecode(const DeltaShape& shape) {
  return shape.key_dim <= kDim && shape.value_dim <= kDim && shape.value_dim % 4 == 0;
}

cudaError_t PreloadDeltaDecode(const LaunchContext& context) {
  return Preload(context, DeltaDecodeKernel);
}

cudaError_t RunDeltaDecode(const LaunchContext& context, const DeltaNetOp& op) {
  return Launch(context, DeltaDecodeKernel,
                {dim3(op.single_row_sequences * op.shape.value_heads), kDecodeThreads}, op);
}

}  // namespace spillway::cuda
