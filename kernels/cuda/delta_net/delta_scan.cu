// DeltaNet's recurrence, chunk after chunk; RowWeights has the formulas. The columns of a head's
// matrix are independent, so a block keeps kScanColumns of them in registers: sixteen lanes share
// the keys of four columns. Each of those lanes also owns one of the chunk's vectors, which are the
// q and k of every row in turn.
//
// It is float32, since a state lives through the whole context. Tensor cores would need three
// matmuls to match that, and on consumer cards are then no faster.

#include "kernels/cuda/delta_net/kernels.h"
#include "kernels/cuda/delta_net/sequence.cuh"
#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kVectors = 2 * kChunkRows;
constexpr int kWarpQuads = kWarpSize / kVectors;
constexpr int kBlockQuads = kScanColumns / 4;
constexpr int kScanThreads = kVectors * kBlockQuads;

// Neighbouring lanes have the same keys, which halves the cost of loading them.
__device__ int OwnVector() { return Lane() / kWarpQuads; }
__device__ int OwnRow() { return OwnVector() / 2; }
__device__ bool OwnsKey() { return OwnVector() % 2 == 1; }
__device__ int OwnQuad() { return Warp() * kWarpQuads + Lane() % kWarpQuads; }

template <int kKeyDim>
using ChunkVectors = float4[kVectors][kKeyDim / 4];
using ChunkColumns = float4[kChunkRows][kBlockQuads + kWarpQuads];  // padded across the banks

// Where a block's inputs are in the workspace, for the sequence's first row.
struct ScanRows {
  // Rows past the last repeat it.
  __device__ size_t Offset(int row) const { return min(row, count - 1) * stride; }

  const float* queries_and_keys;
  float* values;
  const float* weights;
  size_t stride;
  int count;
};

// What a lane needs of its own row.
struct OwnInputs {
  __device__ void Load(const ScanRows& rows, int first) {
    const size_t offset = rows.Offset(first + OwnRow());
    const auto& source = *reinterpret_cast<const RowWeights*>(rows.weights + offset);
    const float* weights = OwnsKey() ? source.written.data() : source.read.data();
    early = reinterpret_cast<const float4*>(weights)[0];
    late = reinterpret_cast<const float4*>(weights)[1];
    kept = source.kept;
    if (OwnsKey()) values = reinterpret_cast<const float4*>(rows.values + offset)[OwnQuad()];
  }

  __device__ float4 Weigh(const ChunkColumns& deltas) const {
    const float weights[] = {early.x, early.y, early.z, early.w, late.x, late.y, late.z, late.w};
    float4 sum = {};
#pragma unroll
    for (int row = 0; row < kChunkRows; ++row) AddScaled(sum, deltas[row][OwnQuad()], weights[row]);
    return sum;
  }

  float4 early;  // the weights of the deltas
  float4 late;
  float4 values = {};
  float kept;
};

// A thread's part of the next chunk's vectors, which load while the one before it is scanned.
template <int kKeyDim>
class VectorFetch {
 public:
  __device__ void Load(const ScanRows& rows, int first) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int quad = i * kScanThreads + threadIdx.x;
      const float* row = rows.queries_and_keys + rows.Offset(first + quad / kRowQuads);
      quads_[i] = reinterpret_cast<const float4*>(row)[quad % kRowQuads];
    }
  }

  __device__ void Store(ChunkVectors<kKeyDim>& vectors) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      reinterpret_cast<float4*>(vectors)[i * kScanThreads + threadIdx.x] = quads_[i];
  }

 private:
  static constexpr int kRowQuads = 2 * kKeyDim / 4;
  static constexpr int kLoads = kChunkRows * kRowQuads / kScanThreads;

  float4 quads_[kLoads];
};

// A thread's part of the matrix.
template <int kKeyDim>
class HeldColumns {
 public:
  // Calls visit(element, index in the head's matrix) for all but the padding.
  template <typename Visit>
  __device__ void ForEach(const DeltaShape& shape, int first_column, Visit visit) {
    const int column = first_column + 4 * OwnQuad();
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      const int key = (i / 4 * kVectors + OwnVector()) * 4 + i % 4;
      const int index = key * shape.value_dim + column;
      const int count = key < shape.key_dim ? shape.value_dim - column : 0;
      if (count > 0) visit(quads_[i].x, index);
      if (count > 1) visit(quads_[i].y, index + 1);
      if (count > 2) visit(quads_[i].z, index + 2);
      if (count > 3) visit(quads_[i].w, index + 3);
    }
  }

  // S^T times this lane's vector. Lanes go through the vectors in different orders, such that at
  // each level of the tree a lane's second half is what its partner lacks.
  template <int kTurn = 0, int kLevel = 1>
  __device__ __forceinline__ float4 TransposedDot(const ChunkVectors<kKeyDim>& vectors) const {
    float4 sum = {};
    if constexpr (kLevel == kVectors) {
      float mine[kKeys];
      Spread(vectors[OwnVector() ^ kTurn], mine);
#pragma unroll
      for (int i = 0; i < kKeys; ++i) AddScaled(sum, quads_[i], mine[i]);
    } else {
      const float4 given = TransposedDot<kTurn + kLevel, 2 * kLevel>(vectors);
      const auto swap = [](float part) {
        return __shfl_xor_sync(kAllLanes, part, kLevel * kWarpQuads);
      };
      const float4 received = {swap(given.x), swap(given.y), swap(given.z), swap(given.w)};
      sum = TransposedDot<kTurn, 2 * kLevel>(vectors);
      AddScaled(sum, received);
    }
    return sum;
  }

  __device__ void Decay(float kept) {
#pragma unroll
    for (float4& quad : quads_) quad = {quad.x * kept, quad.y * kept, quad.z * kept, quad.w * kept};
  }

  __device__ void Write(const ChunkVectors<kKeyDim>& vectors, const ChunkColumns& written) {
#pragma unroll
    for (int row = 0; row < kChunkRows; ++row) {
      float k[kKeys];
      Spread(vectors[2 * row + 1], k);
      const float4 columns = written[row][OwnQuad()];
#pragma unroll
      for (int i = 0; i < kKeys; ++i) AddScaled(quads_[i], columns, k[i]);
    }
  }

 private:
  static constexpr int kKeys = kKeyDim / kVectors;

  __device__ static void Spread(const float4* vector, float (&mine)[kKeys]) {
#pragma unroll
    for (int i = 0; i < kKeys; i += 4) {
      const float4 quad = vector[i / 4 * kVectors + OwnVector()];
      mine[i] = quad.x;
      mine[i + 1] = quad.y;
      mine[i + 2] = quad.z;
      mine[i + 3] = quad.w;
    }
  }

  float4 quads_[kKeys] = {};
};

template <int kKeyDim>
__global__ void __launch_bounds__(kScanThreads)
    DeltaScanKernel(SPILLWAY_GRID_CONSTANT DeltaNetOp op, DeltaRowLayout layout) {
  __shared__ ChunkVectors<kKeyDim> stages[2];
  // A warp touches only its own columns of these.
  __shared__ ChunkColumns deltas;
  __shared__ ChunkColumns written;
  const int head_blocks = layout.value_dim / kScanColumns;
  const int first_column = blockIdx.x % head_blocks * kScanColumns;
  const int head = blockIdx.x / head_blocks % op.shape.value_heads;
  const DeltaSequence sequence(op, blockIdx.x / head_blocks / op.shape.value_heads);
  const size_t stride = layout.floats;
  float* start = static_cast<float*>(op.workspace) + sequence.StepRow(0) * stride;
  const ScanRows rows = {start + KeyHeadOf(op.shape, head) * 2 * kKeyDim,
                         start + layout.values + head * layout.value_dim + first_column,
                         start + layout.weights + head * DeltaRowLayout::kWeightsFloats, stride,
                         sequence.rows()};
  float* stored = sequence.Matrix(head);
  AwaitEarlierKernels();

  VectorFetch<kKeyDim> fetch;
  OwnInputs next;
  fetch.Load(rows, 0);
  next.Load(rows, 0);
  HeldColumns<kKeyDim> held;
  if (sequence.earlier_tokens() > 0) {
    held.ForEach(op.shape, first_column, [&](float& element, int i) { element = stored[i]; });
  }
#pragma unroll 1
  for (int first = 0; first < rows.count; first += kChunkRows) {
    ChunkVectors<kKeyDim>& vectors = stages[first / kChunkRows % 2];
    fetch.Store(vectors);
    const OwnInputs own = next;
    __syncthreads();
    if (first + kChunkRows < rows.count) {
      fetch.Load(rows, first + kChunkRows);
      next.Load(rows, first + kChunkRows);
    }
    const float4 projection = held.TransposedDot(vectors);
    float4 delta = own.values;
    AddScaled(delta, projection, -own.kept);
    if (OwnsKey()) deltas[OwnRow()][OwnQuad()] = delta;
    held.Decay(__shfl_sync(kAllLanes, own.kept, kWarpSize - 1));
    __syncwarp();

    float4 sum = own.Weigh(deltas);
    const bool exists = first + OwnRow() < rows.count;
    if (OwnsKey()) written[OwnRow()][OwnQuad()] = exists ? sum : float4{};
    AddScaled(sum, projection, own.kept);
    if (!OwnsKey() && exists)
      reinterpret_cast<float4*>(rows.values + rows.Offset(first + OwnRow()))[OwnQuad()] = sum;
    __syncwarp();
    held.Write(vectors, written);
  }
  LetNextKernelStart();
  held.ForEach(op.shape, first_column, [&](float element, int i) { stored[i] = element; });
}

}  // namespace

cudaError_t PreloadDeltaScan(const LaunchContext& context) {
  return Preload(context, DeltaScanKernel<64>, DeltaScanKernel<128>, DeltaScanKernel<256>);
}

cudaError_t RunDeltaScan(const LaunchContext& context, const DeltaNetOp& op) {
  const DeltaRowLayout layout(op.shape);
  const auto kernel = layout.key_dim == 64    ? DeltaScanKernel<64>
                      : layout.key_dim == 128 ? DeltaScanKernel<128>
                                              : DeltaScanKernel<256>;
  const int blocks = op.sequence_count * op.shape.value_heads * (layout.value_dim / kScanColumns);
  return Launch(context, kernel, {dim3(blocks), kScanThreads}, op, layout);
}

}  // namespace spillway::cuda
