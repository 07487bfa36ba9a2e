#pragma once

// Split-KV attention (flash-decoding): a long sequence's keys are cut into splits, one for each
// block, so that decoding fills the GPU at any batch size. The splits are chosen on the device,
// because a CUDA graph's grid cannot follow the sequences' lengths.

#include "base/sizes.h"
#include "kernels/cuda/attention/flash_tile.cuh"
#include "kernels/cuda/attention/kernels.h"

namespace spillway::cuda {

inline constexpr int kWarps = 4;

struct KvSplit {
  int sequence = -1;
  int index = 0;
  int count = 0;
};

__device__ inline int VisiblePages(const AttentionOp& op, int sequence) {
  if (sequence >= op.single_row_sequences) return 0;
  const int length = op.sequences[sequence].length;
  return CeilDiv(length, kPageTokens) - FirstVisibleKey(op, length - 1) / kPageTokens;
}

// Every warp computes the same splits, and finds the one that belongs to this block.
__device__ inline KvSplit FindSplit(const AttentionOp& op, int spare_splits) {
  const auto count_of = [](int visible, int wanted) {
    return min(min(wanted, CeilDiv(visible, kWarps)), kMaxDecodeSplits);
  };
  if (op.single_row_sequences == 1) {
    const int count = count_of(VisiblePages(op, 0), spare_splits);
    return static_cast<int>(blockIdx.y) < count ? KvSplit{0, static_cast<int>(blockIdx.y), count}
                                                : KvSplit{};
  }
  int pages = 0;
  for (int i = Lane(); i < op.single_row_sequences; i += kWarpSize) pages += VisiblePages(op, i);
  const int split_pages = max(CeilDiv(WarpSum(pages), spare_splits), 1);
  int place = blockIdx.y;
  for (int first = 0; first < op.single_row_sequences; first += kWarpSize) {
    const int visible = VisiblePages(op, first + Lane());
    const int count = count_of(visible, max(visible / split_pages, 1));
    const int end = WarpInclusiveSum(count);
    if (const unsigned later = __ballot_sync(kAllLanes, place < end)) {
      const int lane = __ffs(later) - 1;
      return {first + lane, place - __shfl_sync(kAllLanes, end - count, lane),
              __shfl_sync(kAllLanes, count, lane)};
    }
    place -= __shfl_sync(kAllLanes, end, kWarpSize - 1);
  }
  return {};
}

// Eight channels of one query, merged from partial results. One thread does this at the very end of
// a decode step's attention, so every instruction counts.
struct Merged {
  // Adds the first `count` of kMax results that lie `stride` floats apart.
  template <int kMax, bool kGlobal>
  __device__ void Add(const float* results, int stride, int count, int dim, int channel) {
    const auto load = [](const auto* source) { return kGlobal ? __ldcg(source) : *source; };
    float4 partials[kMax][2] = {};
    float2 scores[kMax];
    float top = highest;
#pragma unroll
    for (int i = 0; i < kMax; ++i, results += stride) {
      scores[i] = {kNoScore, 0};
      if (i >= count) continue;
      scores[i] = load(reinterpret_cast<const float2*>(results + dim));
      partials[i][0] = load(reinterpret_cast<const float4*>(results + channel));
      partials[i][1] = load(reinterpret_cast<const float4*>(results + channel + 4));
    }
#pragma unroll
    for (const float2& score : scores) top = fmaxf(top, score.x);
    const float keep = Exp2(highest - top);
    highest = top;
    weight *= keep;
#pragma unroll
    for (float4& sum : sums) sum = {sum.x * keep, sum.y * keep, sum.z * keep, sum.w * keep};
#pragma unroll
    for (int i = 0; i < kMax; ++i) {
      const float take = Exp2(scores[i].x - top);
      weight += scores[i].y * take;
      AddScaled(sums[0], partials[i][0], take);
      AddScaled(sums[1], partials[i][1], take);
    }
  }

  __device__ void Store(const AttentionOp& op, int row, int channel) const {
    const float inverse = __fdividef(1.0F, weight);
    float values[8] = {sums[0].x, sums[0].y, sums[0].z, sums[0].w,
                       sums[1].x, sums[1].y, sums[1].z, sums[1].w};
#pragma unroll
    for (float& value : values) value *= inverse;
    uint16_t* target = static_cast<uint16_t*>(op.output.data) + IndexOf(op.output, row, channel);
    if (op.output_places == nullptr && op.output.dtype != DType::kF32 &&
        reinterpret_cast<uintptr_t>(target) % sizeof(uint4) == 0) {
      *reinterpret_cast<uint4*>(target) = PackEight(op.output.dtype, values);
      return;
    }
    int columns[8];
#pragma unroll
    for (int i = 0; i < 8; ++i)
      columns[i] = op.output_places == nullptr ? channel + i : op.output_places[channel + i];
#pragma unroll
    for (int i = 0; i < 8; ++i) StoreValue(op.output, row, columns[i], values[i]);
  }

  float4 sums[2] = {};
  float highest = kNoScore;
  float weight = 0;
};

// Merges one query's partial results across the block's warps. Each warp has left `queries` of
// them.
__device__ inline Merged MergeWarps(const float* warp_results, int queries, int dim, int query,
                                    int channel) {
  Merged merged;
  merged.Add<kWarps, false>(warp_results + query * ResultFloats(dim), queries * ResultFloats(dim),
                            kWarps, dim, channel);
  return merged;
}

// What a block of a decode kernel works on.
struct DecodeWork {
  __device__ DecodeWork(const AttentionOp& op, const KvSplit& own_split, int max_heads)
      : split(own_split), sequence(op.sequences[split.sequence]), block_heads(max_heads) {
    const int group = op.shape.heads / op.shape.kv_heads;
    const int group_offset = blockIdx.x / op.shape.kv_heads * block_heads;
    kv_head = blockIdx.x % op.shape.kv_heads;
    first_head = kv_head * group + group_offset;
    heads = min(group - group_offset, block_heads);
    first_key = FirstVisibleKey(op, sequence.length - 1);
    const int visible = VisiblePages(op, split.sequence);
    first_page = first_key / kPageTokens + visible * split.index / split.count;
    end_page = first_key / kPageTokens + visible * (split.index + 1) / split.count;
  }

  // Merges the warps' results, and then, in the last block to finish, those of the splits.
  __device__ void Finish(const AttentionOp& op, int dim, const float* warp_results,
                         uint32_t* counters) const {
    const int first_split = blockIdx.y - split.index;
    const int split_floats = op.shape.heads * ResultFloats(dim);
    float* results = static_cast<float*>(op.workspace) +
                     static_cast<size_t>(first_split) * split_floats +
                     first_head * ResultFloats(dim);
    constexpr int kStep = 8 * kWarps * kWarpSize;
#pragma unroll 1
    for (int i = 8 * threadIdx.x; i < heads * dim; i += kStep) {
      const Merged merged = MergeWarps(warp_results, block_heads, dim, i / dim, i % dim);
      if (split.count == 1) {
        merged.Store(op, sequence.first_row, first_head * dim + i);
        continue;
      }
      float* result = results + split.index * split_floats + i / dim * ResultFloats(dim);
      __stcg(reinterpret_cast<float4*>(result + i % dim), merged.sums[0]);
      __stcg(reinterpret_cast<float4*>(result + i % dim + 4), merged.sums[1]);
      if (i % dim == 0)
        __stcg(reinterpret_cast<float2*>(result + dim), {merged.highest, merged.weight});
    }
    if (split.count == 1 ||
        !IsLastToArrive(counters + first_split * gridDim.x + blockIdx.x, split.count))
      return;
    constexpr int kBatch = 10;  // splits loaded together
#pragma unroll 1
    for (int i = 8 * threadIdx.x; i < heads * dim; i += kStep) {
      Merged merged;
#pragma unroll 1
      for (int first = 0; first < split.count; first += kBatch) {
        merged.Add<kBatch, true>(results + first * split_floats + i / dim * ResultFloats(dim),
                                 split_floats, split.count - first, dim, i % dim);
      }
      merged.Store(op, sequence.first_row, first_head * dim + i);
    }
  }

  KvSplit split;
  SequenceRows sequence;
  int block_heads;
  int kv_head;
  int first_head;
  int heads;
  int first_key;  // of the whole sequence
  int first_page;
  int end_page;
};

}  // namespace spillway::cuda
