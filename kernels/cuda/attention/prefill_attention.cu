// Paged flash attention on tensor cores. A block takes up to 128 queries that share a KV head
// (tokens times the heads of its group) through all their keys. Values arrive while keys are
// scored, and the next keys while values are added.
//
// A few tokens after a long cached prefix would leave most of the card idle. Their keys are then
// cut into splits, a block for each, and a second kernel merges the results.

#include <algorithm>

#include "base/sizes.h"
#include "kernels/cuda/attention/int8_page.cuh"
#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/attention/split_kv.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int WarpTiles(int dim) { return dim == kWideHead ? 1 : 2; }
constexpr int WarpQueries(int dim) { return WarpTiles(dim) * 16; }
constexpr int BlockQueries(int dim) { return kWarps * WarpQueries(dim); }
constexpr int kKeys = kWarps * kPageTokens;
constexpr int kMinSplitKeys = 2 * kKeys;
constexpr int kMergeThreads = 128;

// An 8-bit page is first copied to a staging buffer, one for each warp, after the tiles. sm75 has
// neither the shared memory nor the cp.async for that, and wide heads leave no room.
constexpr int StageBytes(int dim, bool sm75, KvFormat format) {
  return format == KvFormat::kInt8 && !sm75 && dim != kWideHead ? KvBlockBytes(format, dim) : 0;
}

__device__ int SplitsOf(const AttentionOp& op, const SequenceRows& sequence, int max_splits) {
  const int keys = sequence.length - FirstVisibleKey(op, sequence.length - sequence.rows);
  return max(1, min(max_splits, keys / kMinSplitKeys));
}

// The partial results for one head of one row of the block's sequence, split after split.
__device__ float* SplitResults(const AttentionOp& op, float* partials, int max_splits, int row,
                               int head) {
  const int query = (static_cast<int>(blockIdx.z) * op.max_rows + row) * op.shape.heads + head;
  return partials + query * max_splits * ResultFloats(op.shape.head_dim);
}

template <int kDim>
__device__ void LoadQueryTile(const AttentionOp& op, const SequenceRows& sequence, int kv_head,
                              int first_query, std::byte* tiles) {
  const int group = op.shape.heads / op.shape.kv_heads;
  const int query_count = sequence.rows * group;
#pragma unroll 4
  for (int i = threadIdx.x; i < BlockQueries(kDim) * kDim / 8; i += kWarps * kWarpSize) {
    const int row = i / (kDim / 8);
    const int piece = i % (kDim / 8);
    const int query = min(first_query + row, query_count - 1);
    const float* head = op.qkv + HeadOffset(op.shape, sequence.first_row + query / group,
                                            kv_head * group + query % group);
    *reinterpret_cast<uint4*>(tiles + SwizzledOffset<kDim>(row, piece)) =
        LoadQueryPiece(head + piece * 8, op.scale);
  }
}

// The outputs go through shared memory, so that a warp writes neighbouring channels together.
template <int kDim, typename State>
__device__ __forceinline__ void StoreOutputs(const AttentionOp& op, const SequenceRows& sequence,
                                             int kv_head, int group, int first_query,
                                             int query_count, const State& state,
                                             std::byte* tiles) {
  __syncthreads();
  constexpr int kRowFloats = kDim + 8;
  float* staged = reinterpret_cast<float*>(tiles) + Warp() * 16 * kRowFloats;
#pragma unroll
  for (int tile = 0; tile < WarpTiles(kDim); ++tile) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float inverse = 1.0F / state.RowWeight(tile, half);
#pragma unroll
      for (int piece = 0; piece < kDim / 8; ++piece) {
        const float* pair = &state.outputs[tile][piece][half * 2];
        *reinterpret_cast<float2*>(staged + (half * 8 + Lane() / 4) * kRowFloats + piece * 8 +
                                   Lane() % 4 * 2) = {pair[0] * inverse, pair[1] * inverse};
      }
    }
    __syncwarp();
    const int tile_query = first_query + Warp() * WarpQueries(kDim) + tile * 16;
    for (int query = tile_query; query < min(tile_query + 16, query_count); ++query) {
      const float* row = staged + (query - tile_query) * kRowFloats;
      for (int channel = 2 * Lane(); channel < kDim; channel += 2 * kWarpSize) {
        StoreChannels(op, sequence.first_row + query / group,
                      (kv_head * group + query % group) * kDim + channel, row[channel],
                      row[channel + 1]);
      }
    }
    __syncwarp();
  }
}

template <int kDim, bool kSm75, KvFormat kFormat>
__global__ void __launch_bounds__(kWarps* kWarpSize, 2)
    PrefillAttentionKernel(AttentionOp op, int max_splits, float* partials) {
  extern __shared__ __align__(128) std::byte tiles[];
  constexpr int kTiles = WarpTiles(kDim);
  constexpr int kWarpQueries = WarpQueries(kDim);
  constexpr int kBlockQueries = BlockQueries(kDim);
  LetNextKernelStart();
  AwaitEarlierKernels();
  const SequenceRows sequence = op.sequences[op.single_row_sequences + blockIdx.z];
  const int kv_head = blockIdx.x % op.shape.kv_heads;
  const int split = blockIdx.x / op.shape.kv_heads;
  const int split_count = SplitsOf(op, sequence, max_splits);
  const int group = op.shape.heads / op.shape.kv_heads;
  // The last queries have the most keys, so they start first.
  const int first_query = (gridDim.y - 1 - blockIdx.y) * kBlockQueries;
  const int query_count = sequence.rows * group;
  if (first_query >= query_count || split >= split_count) return;
  const auto position_of = [&](int query) {
    return sequence.length - sequence.rows + min(query, query_count - 1) / group;
  };
  const int first_position = position_of(first_query);
  const int last_position = position_of(first_query + kBlockQueries - 1);

  const uint32_t query_tile = SharedAddress(tiles) + Warp() * kWarpQueries * kDim * 2;
  const uint32_t key_tile = SharedAddress(tiles) + kBlockQueries * kDim * 2;
  const uint32_t value_tile = key_tile + kKeys * kDim * 2;
  const int warp_key = Warp() * kPageTokens;
  const auto page_of = [&](int first_key) {
    return op.pages[sequence.first_page + min(first_key + warp_key, last_position) / kPageTokens];
  };
  constexpr int kStageBytes = StageBytes(kDim, kSm75, kFormat);
  std::byte* stage = tiles + (kBlockQueries + 2 * kKeys) * kDim * 2 + Warp() * kStageBytes;
  const auto tokens_from = [&](int first_key) { return last_position + 1 - first_key - warp_key; };
  const auto warp_rows = [&](uint32_t tile) {
    return tiles + (tile - SharedAddress(tiles)) + warp_key * kDim * 2;
  };
  const auto fetch = [&](uint32_t tile, int page, int first_key, bool values) {
    if constexpr (kFormat == KvFormat::kF16) {
      FetchPage<kDim, kSm75>(
          tile + warp_key * kDim * 2,
          PageKeys(op.cache, op.shape, page, kv_head) + (values ? ValueOffset(op.shape) : 0),
          tokens_from(first_key));
    } else {
      const std::byte* block =
          Int8Block(op.cache, op.shape, page, kv_head + (values ? op.shape.kv_heads : 0));
      if constexpr (kStageBytes > 0) {
        StageCodes<kDim>(stage, block);
      } else {
        Int8Page<kDim> codes;
        codes.Load(block, tokens_from(first_key));
        codes.Widen(warp_rows(tile));
      }
    }
    if constexpr (!kSm75) CommitCopies();
  };
  // Completes the last fetch, for the whole block.
  const auto await = [&](uint32_t tile, int first_key) {
    if constexpr (!kSm75) AwaitCopies<0>();
    if constexpr (kStageBytes > 0) {
      __syncwarp();
      Int8Page<kDim> codes;
      codes.LoadStaged(stage, tokens_from(first_key));
      codes.Widen(warp_rows(tile));
    }
    __syncthreads();
  };

  const int first_key_tile = FirstVisibleKey(op, first_position) / kKeys;
  const int key_tiles = last_position / kKeys + 1 - first_key_tile;
  const int end_key = (first_key_tile + key_tiles * (split + 1) / split_count) * kKeys;
  int first_key = (first_key_tile + key_tiles * split / split_count) * kKeys;
  int page = page_of(first_key);
  if (first_key < end_key) fetch(key_tile, page, first_key, /*values=*/false);
  LoadQueryTile<kDim>(op, sequence, kv_head, first_query, tiles);

  const int lane_query = first_query + Warp() * kWarpQueries + Lane() / 4;
  FlashState<kDim, kTiles, kKeys, kSm75> state;
  for (; first_key < end_key; first_key += kKeys) {
    await(key_tile, first_key);
    fetch(value_tile, page, first_key, /*values=*/true);
    page = page_of(first_key + kKeys);
    state.Score(query_tile, key_tile);
    await(value_tile, first_key);
    if (first_key + kKeys < end_key) fetch(key_tile, page, first_key + kKeys, /*values=*/false);
    if (first_key + kKeys - 1 > first_position || first_key < FirstVisibleKey(op, last_position)) {
#pragma unroll
      for (int row = 0; row < kTiles * 2; ++row) {
        const int position = position_of(lane_query + 8 * row);
        state.Mask(row / 2, row % 2, FirstVisibleKey(op, position) - first_key,
                   position - first_key);
      }
    }
    state.UpdateSoftmax();
    state.AddValues(value_tile);
  }

  if (split_count > 1) {
#pragma unroll
    for (int row = 0; row < kTiles * 2; ++row) {
      const float weight = state.RowWeight(row / 2, row % 2);
      const int query = lane_query + 8 * row;
      if (query >= query_count) continue;
      auto* result = reinterpret_cast<float2*>(
          SplitResults(op, partials, max_splits, query / group, kv_head * group + query % group) +
          split * ResultFloats(kDim));
#pragma unroll
      for (int piece = 0; piece < kDim / 8; ++piece) {
        const float* pair = &state.outputs[row / 2][piece][row % 2 * 2];
        result[piece * 4 + Lane() % 4] = {pair[0], pair[1]};
      }
      if (Lane() % 4 == 0) result[kDim / 2] = {state.highest[row / 2][row % 2], weight};
    }
    return;
  }

  StoreOutputs<kDim>(op, sequence, kv_head, group, first_query, query_count, state, tiles);
}

// A thread takes eight channels of one row.
__global__ void __launch_bounds__(kMergeThreads)
    MergeSplitsKernel(AttentionOp op, int max_splits, float* partials) {
  LetNextKernelStart();
  AwaitEarlierKernels();
  const SequenceRows sequence = op.sequences[op.single_row_sequences + blockIdx.z];
  const int split_count = SplitsOf(op, sequence, max_splits);
  const int dim = op.shape.head_dim;
  const int row = blockIdx.y;
  const int channel = 8 * static_cast<int>(blockIdx.x * kMergeThreads + threadIdx.x);
  if (split_count == 1 || row >= sequence.rows || channel >= op.shape.heads * dim) return;
  const float* results = SplitResults(op, partials, max_splits, row, channel / dim);
  constexpr int kBatch = 8;  // splits loaded together
  Merged merged;
#pragma unroll 1
  for (int first = 0; first < split_count; first += kBatch) {
    merged.Add<kBatch, true>(results + first * ResultFloats(dim), ResultFloats(dim),
                             split_count - first, dim, channel % dim);
  }
  merged.Store(op, sequence.first_row + row, channel);
}

template <KvFormat kFormat>
auto PrefillKernelFor(const LaunchContext& context, int head_dim) {
  if (context.cores == Cores::kSm75)
    return head_dim == 64 ? PrefillAttentionKernel<64, true, kFormat>
                          : PrefillAttentionKernel<128, true, kFormat>;
  if (head_dim == kWideHead) return PrefillAttentionKernel<kWideHead, false, kFormat>;
  return head_dim == 64 ? PrefillAttentionKernel<64, false, kFormat>
                        : PrefillAttentionKernel<128, false, kFormat>;
}

}  // namespace

cudaError_t PreloadPrefillAttention(const LaunchContext& context) {
  for (const int dim : {64, 128, kWideHead}) {
    if (const cudaError_t error = Preload(context, PrefillKernelFor<KvFormat::kF16>(context, dim),
                                          PrefillKernelFor<KvFormat::kInt8>(context, dim))) {
      return error;
    }
  }
  return Preload(context, MergeSplitsKernel);
}

// Keys are split only as long as each block still gets a multiprocessor of its own.
size_t PrefillSplitBytes(const LaunchContext& context) {
  constexpr int kBlockFloats = BlockQueries(128) * ResultFloats(128);
  static_assert(kBlockFloats >= BlockQueries(kWideHead) * ResultFloats(kWideHead));
  return sizeof(float) * context.multiprocessors * kBlockFloats;
}

cudaError_t RunPrefillAttention(const LaunchContext& context, const AttentionOp& op) {
  const int group = op.shape.heads / op.shape.kv_heads;
  const int dim = op.shape.head_dim;
  const int stages = kWarps * StageBytes(dim, context.cores == Cores::kSm75, op.cache.format);
  const int query_blocks = CeilDiv(op.max_rows * group, BlockQueries(dim));
  const int sequences = op.sequence_count - op.single_row_sequences;
  const int max_splits =
      std::max(1, context.multiprocessors / (op.shape.kv_heads * query_blocks * sequences));
  const Grid grid = {dim3(op.shape.kv_heads * max_splits, query_blocks, sequences),
                     kWarps * kWarpSize, (BlockQueries(dim) + 2 * kKeys) * dim * 2 + stages};
  const auto kernel = op.cache.format == KvFormat::kF16
                          ? PrefillKernelFor<KvFormat::kF16>(context, dim)
                          : PrefillKernelFor<KvFormat::kInt8>(context, dim);
  const cudaError_t error = Launch(context, kernel, grid, op, max_splits, context.attention_splits);
  if (error != cudaSuccess || max_splits == 1) return error;
  const dim3 merging(CeilDiv(op.shape.heads * dim, 8 * kMergeThreads), op.max_rows, sequences);
  return Launch(context, MergeSplitsKernel, {merging, kMergeThreads}, op, max_splits,
                context.attention_splits);
}

}  // namespace spillway::cuda
