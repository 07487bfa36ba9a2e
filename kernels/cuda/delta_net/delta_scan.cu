// DeltaNet's recurrence, row after row. The columns of a head's matrix are independent, so a block
// keeps kScanColumns of them in registers: eight lanes share the keys of two columns.
//
// The chunkwise form needs as many multiplications, and only pays with tensor cores.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/delta_net/kernels.h"
#include "kernels/cuda/delta_net/sequence.cuh"
#include "kernels/cuda/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kKeyLanes = 8;
constexpr int kWarpPairs = kWarpSize / kKeyLanes;
constexpr int kThreads = kKeyLanes * kScanColumns / 2;
constexpr int kRowQuads = kScanColumns / 4;
// Rows with no branch or store between them, so that one's arithmetic can fill the next one's
// waits.
constexpr int kGroupRows = 4;

__device__ int KeyLane() { return Lane() / kWarpPairs; }
__device__ int ColumnPair() { return Warp() * kWarpPairs + Lane() % kWarpPairs; }

template <int kKeyDim>
constexpr int kTileRows = kKeyDim <= 128 ? 16 : 8;

template <int kKeyDim>
struct ScanTile {
  float4 queries_and_keys[kTileRows<kKeyDim>][2][kKeyDim / 4];
  alignas(16) float2 values[kTileRows<kKeyDim>][kScanColumns / 2];
  alignas(16) float2 reads[kTileRows<kKeyDim>][kThreads];  // each thread's part of S^T q
  float2 gates[kTileRows<kKeyDim>];
};

// Where a block's inputs are in the workspace, for the sequence's first row.
struct ScanRows {
  const float* queries_and_keys;
  float* values;
  const float* gates;
  size_t stride;
  int count;
};

// A thread's part of the next tile, which loads while the one before it is scanned. Rows past the
// last repeat it, with gates that change nothing.
template <int kKeyDim>
class TileFetch {
 public:
  __device__ void Load(const ScanRows& rows, int first) {
    const auto offset = [&](int row) { return min(first + row, rows.count - 1) * rows.stride; };
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int quad = i * kThreads + threadIdx.x;
      const float* row = rows.queries_and_keys + offset(quad / kKeyQuads);
      quads_[i] = reinterpret_cast<const float4*>(row)[quad % kKeyQuads];
    }
    const int row = threadIdx.x / kRowQuads;
    values_ = reinterpret_cast<const float4*>(rows.values + offset(row))[threadIdx.x % kRowQuads];
    gates_ = {1, 0};
    if (first + row < rows.count)
      gates_ = *reinterpret_cast<const float2*>(rows.gates + offset(row));
  }

  __device__ void Store(ScanTile<kKeyDim>& tile) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      reinterpret_cast<float4*>(tile.queries_and_keys)[i * kThreads + threadIdx.x] = quads_[i];
    }
    if (threadIdx.x >= kTileRows<kKeyDim> * kRowQuads) return;
    reinterpret_cast<float4*>(tile.values)[threadIdx.x] = values_;
    if (threadIdx.x % kRowQuads == 0) tile.gates[threadIdx.x / kRowQuads] = gates_;
  }

 private:
  static constexpr int kKeyQuads = 2 * kKeyDim / 4;  // in a row
  static constexpr int kLoads = kTileRows<kKeyDim> * kKeyQuads / kThreads;

  float4 quads_[kLoads];
  float4 values_;
  float2 gates_;
};

// A thread's part of the matrix.
template <int kKeyDim>
class HeldColumns {
 public:
  // Calls visit(element, index in the head's matrix) for all but the padding.
  template <typename Visit>
  __device__ void ForEach(const DeltaShape& shape, int first_column, Visit visit) {
    const int column = first_column + 2 * ColumnPair();
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      const int key = (i / 4 * kKeyLanes + KeyLane()) * 4 + i % 4;
      const int index = key * shape.value_dim + column;
      if (key < shape.key_dim && column < shape.value_dim) visit(pairs_[i].x, index);
      if (key < shape.key_dim && column + 1 < shape.value_dim) visit(pairs_[i].y, index + 1);
    }
  }

  // Returns this thread's part of S^T q.
  __device__ float2 Advance(const ScanTile<kKeyDim>& tile, int row) {
    float q[kKeys];
    float k[kKeys];
    Spread(tile.queries_and_keys[row][1], k);
    Spread(tile.queries_and_keys[row][0], q);
    float2 recalled = Dot(k);
#pragma unroll
    for (int distance = kWarpPairs; distance < kWarpSize; distance *= 2) {
      recalled.x += __shfl_xor_sync(kAllLanes, recalled.x, distance);
      recalled.y += __shfl_xor_sync(kAllLanes, recalled.y, distance);
    }
    const float decay = tile.gates[row].x;
    const float strength = tile.gates[row].y;
    const float2 value = tile.values[row][ColumnPair()];
    const float2 correction = {strength * (value.x - decay * recalled.x),
                               strength * (value.y - decay * recalled.y)};
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      pairs_[i] = {fmaf(k[i], correction.x, decay * pairs_[i].x),
                   fmaf(k[i], correction.y, decay * pairs_[i].y)};
    }
    return Dot(q);
  }

 private:
  static constexpr int kKeys = kKeyDim / kKeyLanes;

  __device__ static void Spread(const float4* vector, float (&mine)[kKeys]) {
#pragma unroll
    for (int i = 0; i < kKeys; i += 4) {
      const float4 quad = vector[i / 4 * kKeyLanes + KeyLane()];
      mine[i] = quad.x;
      mine[i + 1] = quad.y;
      mine[i + 2] = quad.z;
      mine[i + 3] = quad.w;
    }
  }

  // Four chains of additions, so that none waits for its last result.
  __device__ float2 Dot(const float (&vector)[kKeys]) const {
    float2 sums[2] = {};
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      sums[i % 2].x += vector[i] * pairs_[i].x;
      sums[i % 2].y += vector[i] * pairs_[i].y;
    }
    return {sums[0].x + sums[1].x, sums[0].y + sums[1].y};
  }

  float2 pairs_[kKeys] = {};
};

// Adds up the lanes' parts of S^T q, and stores them in place of the values.
template <int kKeyDim>
__device__ void StoreReads(const ScanTile<kKeyDim>& tile, const ScanRows& rows, int first) {
  const int row = threadIdx.x / kRowQuads;
  const int quad = threadIdx.x % kRowQuads;
  if (row >= kTileRows<kKeyDim> || first + row >= rows.count) return;
  constexpr int kWarpQuads = kWarpPairs / 2;
  const int warp = quad / kWarpQuads;
  const auto* parts = reinterpret_cast<const float4*>(tile.reads[row] + warp * kWarpSize);
  float4 sum = {};
#pragma unroll
  for (int i = 0; i < kKeyLanes; ++i) {
    // Starting at different lanes spreads the loads over the banks.
    AddScaled(sum, parts[(i + warp) % kKeyLanes * kWarpQuads + quad % kWarpQuads]);
  }
  reinterpret_cast<float4*>(rows.values + (first + row) * rows.stride)[quad] = sum;
}

template <int kKeyDim>
__global__ void __launch_bounds__(kThreads)
    DeltaScanKernel(SPILLWAY_IN_PLACE DeltaNetOp op, DeltaRowLayout layout) {
  constexpr int kRows = kTileRows<kKeyDim>;
  __shared__ ScanTile<kKeyDim> tile;
  const int head_blocks = layout.value_dim / kScanColumns;
  const int first_column = blockIdx.x % head_blocks * kScanColumns;
  const int head = blockIdx.x / head_blocks % op.shape.value_heads;
  const DeltaSequence sequence(op, blockIdx.x / head_blocks / op.shape.value_heads);
  const size_t stride = layout.floats;
  float* start = static_cast<float*>(op.workspace) + sequence.StepRow(0) * stride;
  const ScanRows rows = {start + KeyHeadOf(op.shape, head) * 2 * kKeyDim,
                         start + layout.values + head * layout.value_dim + first_column,
                         start + layout.gates + 2 * head, stride, sequence.rows()};
  float* stored = sequence.Matrix(head);
  AwaitEarlierKernels();

  TileFetch<kKeyDim> fetch;
  fetch.Load(rows, 0);
  HeldColumns<kKeyDim> held;
  if (sequence.earlier_tokens() > 0) {
    held.ForEach(op.shape, first_column, [&](float& element, int i) { element = stored[i]; });
  }
  for (int first = 0; first < rows.count; first += kRows) {
    fetch.Store(tile);
    __syncthreads();
    if (first + kRows < rows.count) fetch.Load(rows, first + kRows);
#pragma unroll 1
    for (int group = 0; group < kRows && first + group < rows.count; group += kGroupRows) {
      float2 reads[kGroupRows];
#pragma unroll
      for (int i = 0; i < kGroupRows; ++i) reads[i] = held.Advance(tile, group + i);
#pragma unroll
      for (int i = 0; i < kGroupRows; ++i) tile.reads[group + i][threadIdx.x] = reads[i];
    }
    __syncthreads();
    StoreReads(tile, rows, first);
  }
  LetNextKernelStart();
  held.ForEach(op.shape, first_column, [&](float element, int i) { stored[i] = element; });
}

}  // namespace

cudaError_t PreloadDeltaScan(const LaunchContext& context) {
  return Preload(context, DeltaScanKernel<32>, DeltaScanKernel<128>, DeltaScanKernel<256>);
}

cudaError_t RunDeltaScan(const LaunchContext& context, const DeltaNetOp& op) {
  const DeltaRowLayout layout(op.shape);
  const auto kernel = layout.key_dim == 32    ? DeltaScanKernel<32>
                      : layout.key_dim == 128 ? DeltaScanKernel<128>
                                              : DeltaScanKernel<256>;
  const int blocks = op.sequence_count * op.shape.value_heads * (layout.value_dim / kScanColumns);
  return Launch(context, kernel, {dim3(blocks), kThreads}, op, layout);
}

}  // namespace spillway::cuda
