// Flash attention without tensor cores. A block takes eight queries that share a KV head, and its
// warps divide the keys: a lane scores one key, then adds up some channels of all 32 values.

#include "kernels/cuda/attention/cached_vector.cuh"
#include "kernels/cuda/attention/split_kv.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kQueries = 8;

struct Query {
  int row;
  int head;
  int position;
};

constexpr int SharedFloats(int dim) {
  return kQueries * (dim + kWarps * kWarpSize + kWarps * ResultFloats(dim));
}

__device__ inline float4 WidenFour(uint32_t low, uint32_t high) {
  const float2 first = __half22float2(BitCast<__half2>(low));
  const float2 second = __half22float2(BitCast<__half2>(high));
  return {first.x, first.y, second.x, second.y};
}

__device__ inline float AddDot(float sum, float4 left, float4 right) {
  return fmaf(left.w, right.w,
              fmaf(left.z, right.z, fmaf(left.y, right.y, fmaf(left.x, right.x, sum))));
}

// A lane has kQuads runs of four channels, 128 apart.
template <int kQuads, KvFormat kFormat>
class WarpSoftmax {
 public:
  __device__ WarpSoftmax(int dim, const float* queries, float* weights)
      : dim_(dim), queries_(queries), weights_(weights) {
#pragma unroll
    for (float& top : highest_) top = kNoScore;
  }

  // Bit q of `visible` says whether query q sees this lane's key.
  __device__ void Add(CachedVector<kFormat> key, CachedVector<kFormat> value, unsigned visible) {
    float scores[kQueries] = {};
#pragma unroll 4
    for (int channel = 0; channel < dim_; channel += 8) {
      const uint4 bits = key.Eight(channel);
      const float4 low = WidenFour(bits.x, bits.y);
      const float4 high = WidenFour(bits.z, bits.w);
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
        const auto* query = reinterpret_cast<const float4*>(queries_ + q * dim_ + channel);
        scores[q] = AddDot(AddDot(scores[q], query[0], low), query[1], high);
      }
    }
    __syncwarp();
#pragma unroll
    for (int q = 0; q < kQueries; ++q) {
      weights_[Lane() * kQueries + q] =
          UpdateSoftmax(q, (visible >> q & 1) != 0 ? scores[q] : -INFINITY);
    }
    __syncwarp();
    AddValues(value);
  }

  __device__ void Store(float* results) const {
#pragma unroll
    for (int q = 0; q < kQueries; ++q, results += ResultFloats(dim_)) {
      const float weight = WarpSum(weight_sums_[q]);
      if (Lane() == 0) *reinterpret_cast<float2*>(results + dim_) = {highest_[q], weight};
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        if (ChannelOf(quad) < dim_)
          *reinterpret_cast<float4*>(results + ChannelOf(quad)) = sums_[q][quad];
      }
    }
  }

 private:
  __device__ static int ChannelOf(int quad) { return 4 * (quad * kWarpSize + Lane()); }

  __device__ float UpdateSoftmax(int q, float score) {
    float top = fmaxf(highest_[q], score);
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, distance));
    const float rescale = Exp2(highest_[q] - top);
    const float weight = Exp2(score - top);
    highest_[q] = top;
    weight_sums_[q] = weight_sums_[q] * rescale + weight;
#pragma unroll
    for (float4& sum : sums_[q])
      sum = {sum.x * rescale, sum.y * rescale, sum.z * rescale, sum.w * rescale};
    return weight;
  }

  __device__ void AddValues(CachedVector<kFormat> own_value) {
    constexpr int kBatch = 16 / kQuads;  // loads in flight together
    for (int first = 0; first < kWarpSize; first += kBatch) {
      uint2 bits[kBatch][kQuads];
#pragma unroll
      for (int i = 0; i < kBatch * kQuads; ++i) {
        bits[i / kQuads][i % kQuads] =
            own_value.OfLane(first + i / kQuads).Four(min(ChannelOf(i % kQuads), dim_ - 4));
      }
#pragma unroll
      for (int i = 0; i < kBatch * kQuads; ++i) {
        const float4 values =
            WidenFour(bits[i / kQuads][i % kQuads].x, bits[i / kQuads][i % kQuads].y);
        const auto* weights =
            reinterpret_cast<const float4*>(weights_ + (first + i / kQuads) * kQueries);
        const float4 low = weights[0];
        const float4 high = weights[1];
        const float each[kQueries] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
        for (int q = 0; q < kQueries; ++q) AddScaled(sums_[q][i % kQuads], values, each[q]);
      }
    }
  }

  int dim_;
  const float* queries_;
  float* weights_;
  float highest_[kQueries];
  float weight_sums_[kQueries] = {};
  float4 sums_[kQueries][kQuads] = {};
};

// Returns the warps' results over the keys from `first_key` to `last_key`.
template <int kQuads, KvFormat kFormat, typename QueryAt>
__device__ const float* Attend(const AttentionOp& op, const SequenceRows& sequence, int kv_head,
                               int first_key, int last_key, QueryAt query_at) {
  extern __shared__ __align__(16) float floats[];
  const int dim = op.shape.head_dim;
  int positions[kQueries];
#pragma unroll
  for (int q = 0; q < kQueries; ++q) {
    const Query query = query_at(q);
    positions[q] = query.position;
    const float* channels = op.qkv + HeadOffset(op.shape, query.row, query.head);
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const int channel = i * kWarps * kWarpSize + threadIdx.x;
      if (channel < dim) floats[q * dim + channel] = channels[channel] * op.scale * 1.4426950409F;
    }
  }
  __syncthreads();
  WarpSoftmax<kQuads, kFormat> softmax(dim, floats, floats + kQueries * (dim + Warp() * kWarpSize));
  for (int first = first_key + Warp() * kWarpSize; first <= last_key; first += kWarps * kWarpSize) {
    const int key = min(first + Lane(), last_key);
    unsigned visible = 0;
#pragma unroll
    for (int q = 0; q < kQueries; ++q) {
      visible |=
          (key == first + Lane() && key <= positions[q] && key >= FirstVisibleKey(op, positions[q]))
          << q;
    }
    const int page = op.pages[sequence.first_page + key / kPageTokens];
    const auto cached = CachedVector<kFormat>::Key(op, page, kv_head, key % kPageTokens);
    softmax.Add(cached, cached.Value(op.shape), visible);
  }
  float* results = floats + kQueries * (dim + kWarps * kWarpSize);
  softmax.Store(results + Warp() * kQueries * ResultFloats(dim));
  __syncthreads();
  return results;
}

template <int kQuads, KvFormat kFormat>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    PortableDecodeKernel(AttentionOp op, int spare_splits, uint32_t* counters) {
  LetNextKernelStart();
  const KvSplit split = FindSplit(op, spare_splits);
  AwaitEarlierKernels();
  if (split.sequence < 0) return;
  const DecodeWork work(op, split, kQueries);
  const int position = work.sequence.length - 1;
  const float* results = Attend<kQuads, kFormat>(
      op, work.sequence, work.kv_head, max(work.first_key, work.first_page * kPageTokens),
      min(position, work.end_page * kPageTokens - 1), [&](int q) {
        return Query{work.sequence.first_row, work.first_head + min(q, work.heads - 1), position};
      });
  work.Finish(op, op.shape.head_dim, results, counters);
}

template <int kQuads, KvFormat kFormat>
__global__ void __launch_bounds__(kWarps* kWarpSize) PortablePrefillKernel(AttentionOp op) {
  LetNextKernelStart();
  AwaitEarlierKernels();
  const SequenceRows sequence = op.sequences[op.single_row_sequences + blockIdx.z];
  const int group = op.shape.heads / op.shape.kv_heads;
  // The last queries have the most keys, so they start first.
  const int first_query = (gridDim.x - 1 - blockIdx.x) * kQueries;
  const int count = min(sequence.rows * group - first_query, kQueries);
  if (count <= 0) return;
  const auto query_at = [&](int q) {
    const int index = first_query + min(q, count - 1);
    return Query{sequence.first_row + index / group,
                 static_cast<int>(blockIdx.y) * group + index % group,
                 sequence.length - sequence.rows + index / group};
  };
  const float* results =
      Attend<kQuads, kFormat>(op, sequence, blockIdx.y, FirstVisibleKey(op, query_at(0).position),
                              query_at(count - 1).position, query_at);
  const int dim = op.shape.head_dim;
  for (int i = 8 * threadIdx.x; i < count * dim; i += 8 * kWarps * kWarpSize) {
    const Query query = query_at(i / dim);
    MergeWarps(results, kQueries, dim, i / dim, i % dim)
        .Store(op, query.row, query.head * dim + i % dim);
  }
}

auto DecodeKernelFor(int dim, KvFormat format) {
  if (format == KvFormat::kInt8)
    return dim <= 128 ? PortableDecodeKernel<1, KvFormat::kInt8>
                      : PortableDecodeKernel<2, KvFormat::kInt8>;
  return dim <= 128 ? PortableDecodeKernel<1, KvFormat::kF16>
                    : PortableDecodeKernel<2, KvFormat::kF16>;
}

auto PrefillKernelFor(int dim, KvFormat format) {
  if (format == KvFormat::kInt8)
    return dim <= 128 ? PortablePrefillKernel<1, KvFormat::kInt8>
                      : PortablePrefillKernel<2, KvFormat::kInt8>;
  return dim <= 128 ? PortablePrefillKernel<1, KvFormat::kF16>
                    : PortablePrefillKernel<2, KvFormat::kF16>;
}

}  // namespace

cudaError_t PreloadPortableAttention(const LaunchContext& context) {
  for (const KvFormat format : {KvFormat::kF16, KvFormat::kInt8}) {
    if (const cudaError_t error =
            Preload(context, DecodeKernelFor(128, format), DecodeKernelFor(256, format),
                    PrefillKernelFor(128, format), PrefillKernelFor(256, format)))
      return error;
  }
  return cudaSuccess;
}

cudaError_t RunPortableDecode(const LaunchContext& context, const AttentionOp& op) {
  const int dim = op.shape.head_dim;
  const DecodeGrid plan = PlanDecodeGrid(context, op.shape, op.single_row_sequences, kQueries);
  const Grid grid = {dim3(plan.head_blocks, plan.splits), kWarps * kWarpSize,
                     SharedFloats(dim) * 4};
  return Launch(context, DecodeKernelFor(dim, op.cache.format), grid, op, plan.spare_splits,
                context.counters);
}

cudaError_t RunPortablePrefill(const LaunchContext& context, const AttentionOp& op) {
  const int dim = op.shape.head_dim;
  const int queries = op.max_rows * (op.shape.heads / op.shape.kv_heads);
  const Grid grid = {dim3(CeilDiv(queries, kQueries), op.shape.kv_heads,
                          op.sequence_count - op.single_row_sequences),
                     kWarps * kWarpSize, SharedFloats(dim) * 4};
  return Launch(context, PrefillKernelFor(dim, op.cache.format), grid, op);
}

}  // namespace spillway::cuda
