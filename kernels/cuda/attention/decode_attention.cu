// One query row a sequence. Long sequences are cut into parts so that the card is full at any
// batch size. The cut is made on the device, because a graph's grid cannot follow the lengths.

#include <algorithm>

#include "kernels/api/sizes.h"
#include "kernels/cuda/attention/flash_tile.cuh"
#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kBlockHeads = 16;
constexpr int kBlocksPerMultiprocessor = 2;
constexpr int kMaxParts = 48;

// An unfinished result is kDim weighted sums, then the highest score and the weights' sum.
constexpr int ResultFloats(int head_dim) { return head_dim + 4; }

int HeadBlocks(const HeadShape& shape) {
  return shape.kv_heads * CeilDiv(shape.heads / shape.kv_heads, kBlockHeads);
}

// Blocks to spare for further parts, beyond one for each sequence.
int SpareParts(const LaunchContext& context, const HeadShape& shape) {
  return CeilDiv(kBlocksPerMultiprocessor * context.multiprocessors, HeadBlocks(shape));
}

struct Part {
  int sequence = -1;
  int index = 0;
  int count = 0;
};

__device__ int VisiblePages(const AttentionOp& op, int sequence) {
  if (sequence >= op.single_row_sequences) return 0;
  const int length = op.sequences[sequence].length;
  return CeilDiv(length, kPageTokens) - FirstVisibleKey(op, length - 1) / kPageTokens;
}

// Every warp works out the same cut, and finds this block's place in it.
__device__ Part FindPart(const AttentionOp& op, int spare_parts) {
  int pages = 0;
  for (int i = Lane(); i < op.single_row_sequences; i += kWarpSize) pages += VisiblePages(op, i);
  const int part_pages = max(CeilDiv(WarpSum(pages), spare_parts), 1);
  int place = blockIdx.y;
  for (int first = 0; first < op.single_row_sequences; first += kWarpSize) {
    const int visible = VisiblePages(op, first + Lane());
    const int count = min(min(max(visible / part_pages, 1), CeilDiv(visible, kWarps)), kMaxParts);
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

// Merges the warps' results, then the parts'.
template <int kDim>
__device__ void FinishHeads(const AttentionOp& op, const Part& part, int row, int first_head,
                            int heads, const float* warp_results, uint32_t* counters) {
  constexpr int kFloats = ResultFloats(kDim);
  constexpr int kHeadsAtOnce = kWarps * kWarpSize / (kDim / 4);
  const int channel = threadIdx.x % (kDim / 4) * 4;
  const int first_part = blockIdx.y - part.index;
  const auto part_result = [&](int index, int head) {
    return static_cast<float*>(op.workspace) +
           (static_cast<size_t>(first_part + index) * op.shape.heads + first_head + head) * kFloats;
  };
  for (int head = threadIdx.x / (kDim / 4); head < heads; head += kHeadsAtOnce) {
    Merged merged;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const float* result = warp_results + (warp * kBlockHeads + head) * kFloats;
      merged.Add(*reinterpret_cast<const float4*>(result + channel),
                 *reinterpret_cast<const float2*>(result + kDim));
    }
    if (part.count == 1) {
      merged.Store(op, row, (first_head + head) * kDim + channel);
      continue;
    }
    float* result = part_result(part.index, head);
    __stcg(reinterpret_cast<float4*>(result + channel), merged.sums);
    if (channel == 0)
      __stcg(reinterpret_cast<float2*>(result + kDim), {merged.highest, merged.weight});
  }
  if (part.count == 1) return;
  if (!IsLastToArrive(counters + first_part * gridDim.x + blockIdx.x, part.count)) return;
  constexpr int kBatch = 12;  // loads in flight together
  for (int head = threadIdx.x / (kDim / 4); head < heads; head += kHeadsAtOnce) {
    Merged merged;
    for (int first = 0; first < part.count; first += kBatch) {
      float4 sums[kBatch];
      float2 scores[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float* result = part_result(min(first + i, part.count - 1), head);
        sums[i] = __ldcg(reinterpret_cast<const float4*>(result + channel));
        scores[i] = __ldcg(reinterpret_cast<const float2*>(result + kDim));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < part.count) merged.Add(sums[i], scores[i]);
      }
    }
    merged.Store(op, row, (first_head + head) * kDim + channel);
  }
}

// Each warp takes every fourth page of the part, fetching one ahead.
template <int kDim>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    DecodeAttentionKernel(const __grid_constant__ AttentionOp op, int spare_parts,
                          uint32_t* counters) {
  extern __shared__ __align__(128) std::byte tiles[];
  constexpr int kTileBytes = kPageTokens * kDim * 2;
  LetNextKernelStart();
  const Part part = FindPart(op, spare_parts);
  if (part.sequence < 0) return;
  const SequenceRows sequence = op.sequences[part.sequence];
  const int group = op.shape.heads / op.shape.kv_heads;
  const int kv_head = blockIdx.x % op.shape.kv_heads;
  const int group_offset = blockIdx.x / op.shape.kv_heads * kBlockHeads;
  const int first_head = kv_head * group + group_offset;
  const int heads = min(group - group_offset, kBlockHeads);
  const int first_key = FirstVisibleKey(op, sequence.length - 1);
  const int visible = VisiblePages(op, part.sequence);
  const int first_page = first_key / kPageTokens + visible * part.index / part.count + Warp();
  const int end_page = first_key / kPageTokens + visible * (part.index + 1) / part.count;

  const auto page_at = [&](int index) {
    return op.pages[sequence.first_page + min(index, end_page - 1)];
  };
  const auto stage_of = [&](int turn) {
    return SharedAddress(tiles) + (1 + (Warp() * 2 + turn % 2) * 2) * kTileBytes;
  };
  const auto fetch = [&](int index, int page, int turn) {
    if (index < end_page) {
      const __half* keys = PageKeys(op.cache, op.shape, page, kv_head);
      const int tokens = sequence.length - index * kPageTokens;
      FetchPage<kDim>(stage_of(turn), keys, tokens);
      FetchPage<kDim>(stage_of(turn) + kTileBytes, keys + ValueOffset(op.shape), tokens);
    }
    CommitCopies();
  };
  const int page = page_at(first_page);
  const int second_page = page_at(first_page + kWarps);
  AwaitEarlierKernels();
  fetch(first_page, page, 0);
  fetch(first_page + kWarps, second_page, 1);
#pragma unroll
  for (int i = threadIdx.x; i < kBlockHeads * kDim / 8; i += kWarps * kWarpSize) {
    const int head = i / (kDim / 8);
    const int piece = i % (kDim / 8);
    const float* query =
        op.qkv + HeadOffset(op.shape, sequence.first_row, first_head + min(head, heads - 1));
    *reinterpret_cast<uint4*>(tiles + PieceOffset<kDim>(head, piece)) =
        LoadQueryPiece(query + piece * 8, op.scale);
  }
  __syncthreads();

  FlashState<kDim, 1, kPageTokens> state;
  for (int index = first_page, turn = 0; index < end_page; index += kWarps, ++turn) {
    const int later_page = page_at(index + 2 * kWarps);
    AwaitCopies<1>();
    __syncwarp();
    state.Score(SharedAddress(tiles), stage_of(turn));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      state.Mask(0, half, first_key - index * kPageTokens,
                 sequence.length - 1 - index * kPageTokens);
    }
    state.Weigh();
    state.AddValues(stage_of(turn) + kTileBytes);
    __syncwarp();
    fetch(index + 2 * kWarps, later_page, turn);
  }

  __syncthreads();
  auto* warp_results = reinterpret_cast<float*>(tiles);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float weight = state.RowWeight(0, half);
    const int head = half * 8 + Lane() / 4;
    if (head >= heads) continue;
    auto* result = reinterpret_cast<float2*>(warp_results +
                                             (Warp() * kBlockHeads + head) * ResultFloats(kDim));
#pragma unroll
    for (int piece = 0; piece < kDim / 8; ++piece) {
      result[piece * 4 + Lane() % 4] = {state.outputs[0][piece][half * 2],
                                        state.outputs[0][piece][half * 2 + 1]};
    }
    if (Lane() % 4 == 0) result[kDim / 2] = {state.highest[0][half], weight};
  }
  __syncthreads();
  FinishHeads<kDim>(op, part, sequence.first_row, first_head, heads, warp_results, counters);
}

}  // namespace

cudaError_t PreloadDecodeAttention(const LaunchContext& context) {
  return Preload(context, DecodeAttentionKernel<64>, DecodeAttentionKernel<128>);
}

size_t DecodeAttentionWorkspace(const LaunchContext& context, const HeadShape& shape,
                                int sequences) {
  return sizeof(float) * (sequences + SpareParts(context, shape)) * shape.heads *
         ResultFloats(shape.head_dim);
}

cudaError_t RunDecodeAttention(const LaunchContext& context, const AttentionOp& op) {
  const int sequences = op.single_row_sequences;
  const int head_blocks = HeadBlocks(op.shape);
  int spare_parts = SpareParts(context, op.shape);
  // One spare part cuts nothing, and so needs no counters.
  if ((sequences + spare_parts) * head_blocks > kCounterCount) spare_parts = 1;
  const int parts = std::min(sequences + spare_parts - 1, sequences * kMaxParts);
  const Grid grid = {dim3(head_blocks, parts), kWarps * kWarpSize,
                     (1 + kWarps * 4) * kPageTokens * op.shape.head_dim * 2};
  return Launch(context,
                op.shape.head_dim == 64 ? DecodeAttentionKernel<64> : DecodeAttentionKernel<128>,
                grid, op, spare_parts, context.counters);
}

}  // namespace spillway::cuda
