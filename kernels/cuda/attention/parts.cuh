#pragma once

// Long sequences are cut into parts, so that decoding fills the card at any batch size. The cut is
// made on the device, because a graph's grid cannot follow the lengths.

#include "kernels/api/sizes.h"
#include "kernels/cuda/attention/flash_tile.cuh"
#include "kernels/cuda/attention/kernels.h"

namespace spillway::cuda {

inline constexpr int kWarps = 4;

struct Part {
  int sequence = -1;
  int index = 0;
  int count = 0;
};

__device__ inline int VisiblePages(const AttentionOp& op, int sequence) {
  if (sequence >= op.single_row_sequences) return 0;
  const int length = op.sequences[sequence].length;
  return CeilDiv(length, kPageTokens) - FirstVisibleKey(op, length - 1) / kPageTokens;
}

// Every warp works out the same cut, and finds this block's place in it.
__device__ inline Part FindPart(const AttentionOp& op, int spare_parts) {
  int pages = 0;
  for (int i = Lane(); i < op.single_row_sequences; i += kWarpSize) pages += VisiblePages(op, i);
  const int part_pages = max(CeilDiv(WarpSum(pages), spare_parts), 1);
  int place = blockIdx.y;
  for (int first = 0; first < op.single_row_sequences; first += kWarpSize) {
    const int visible = VisiblePages(op, first + Lane());
    const int count =
        min(min(max(visible / part_pages, 1), CeilDiv(visible, kWarps)), kMaxDecodeParts);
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

struct Merged {
  float4 sums = {};
  float highest = kNoScore;
  float weight = 0;

  __device__ void Add(float4 other_sums, float2 other) {
    const float top = fmaxf(highest, other.x);
    const float keep = PowerOfTwo(highest - top);
    const float take = PowerOfTwo(other.x - top);
    sums = {sums.x * keep, sums.y * keep, sums.z * keep, sums.w * keep};
    AddScaled(sums, other_sums, take);
    weight = weight * keep + other.y * take;
    highest = top;
  }

  __device__ void Store(const AttentionOp& op, int row, int channel) const {
    const float inverse = 1.0F / weight;
    StoreChannels(op, row, channel, sums.x * inverse, sums.y * inverse);
    StoreChannels(op, row, channel + 2, sums.z * inverse, sums.w * inverse);
  }
};

// Four channels of the results that the block's warps left for one of their `queries` each.
__device__ inline Merged MergeWarps(const float* warp_results, int queries, int dim, int query,
                                    int channel) {
  Merged merged;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    const float* result = warp_results + (warp * queries + query) * ResultFloats(dim);
    merged.Add(*reinterpret_cast<const float4*>(result + channel),
               *reinterpret_cast<const float2*>(result + dim));
  }
  return merged;
}

// What a block of a decode kernel works on.
struct DecodeShare {
  __device__ DecodeShare(const AttentionOp& op, const Part& own_part, int most_heads)
      : part(own_part), sequence(op.sequences[part.sequence]), block_heads(most_heads) {
    const int group = op.shape.heads / op.shape.kv_heads;
    const int group_offset = blockIdx.x / op.shape.kv_heads * block_heads;
    kv_head = blockIdx.x % op.shape.kv_heads;
    first_head = kv_head * group + group_offset;
    heads = min(group - group_offset, block_heads);
    first_key = FirstVisibleKey(op, sequence.length - 1);
    const int visible = VisiblePages(op, part.sequence);
    first_page = first_key / kPageTokens + visible * part.index / part.count;
    end_page = first_key / kPageTokens + visible * (part.index + 1) / part.count;
  }

  // Merges the warps' results, then the parts'.
  __device__ void Finish(const AttentionOp& op, int dim, const float* warp_results,
                         uint32_t* counters) const {
    const int first_part = blockIdx.y - part.index;
    const auto part_result = [&](int index, int head) {
      return static_cast<float*>(op.workspace) +
             (static_cast<size_t>(first_part + index) * op.shape.heads + first_head + head) *
                 ResultFloats(dim);
    };
    for (int i = 4 * threadIdx.x; i < heads * dim; i += 4 * kWarps * kWarpSize) {
      const Merged merged = MergeWarps(warp_results, block_heads, dim, i / dim, i % dim);
      if (part.count == 1) {
        merged.Store(op, sequence.first_row, first_head * dim + i);
        continue;
      }
      float* result = part_result(part.index, i / dim);
      __stcg(reinterpret_cast<float4*>(result + i % dim), merged.sums);
      if (i % dim == 0)
        __stcg(reinterpret_cast<float2*>(result + dim), {merged.highest, merged.weight});
    }
    if (part.count == 1 ||
        !IsLastToArrive(counters + first_part * gridDim.x + blockIdx.x, part.count))
      return;
    constexpr int kBatch = 12;  // loads in flight together
    for (int i = 4 * threadIdx.x; i < heads * dim; i += 4 * kWarps * kWarpSize) {
      Merged merged;
      for (int first = 0; first < part.count; first += kBatch) {
        float4 sums[kBatch];
        float2 scores[kBatch];
#pragma unroll
        for (int j = 0; j < kBatch; ++j) {
          const float* result = part_result(min(first + j, part.count - 1), i / dim);
          sums[j] = __ldcg(reinterpret_cast<const float4*>(result + i % dim));
          scores[j] = __ldcg(reinterpret_cast<const float2*>(result + dim));
        }
#pragma unroll
        for (int j = 0; j < kBatch; ++j) {
          if (first + j < part.count) merged.Add(sums[j], scores[j]);
        }
      }
      merged.Store(op, sequence.first_row, first_head * dim + i);
    }
  }

  Part part;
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
