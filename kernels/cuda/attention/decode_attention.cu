// Attention on tensor cores for sequences with one row.

#include "kernels/cuda/attention/fused_rope.cuh"
#include "kernels/cuda/attention/int8_page.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kBlockHeads = 16;

// Prefetching a page into a tile needs cp.async. An 8-bit page is prefetched into registers
// instead.
constexpr bool CopiesPages(bool sm75, KvFormat format) { return !sm75 && format == KvFormat::kF16; }
constexpr int PagesInFlight(int dim, bool sm75, KvFormat format) {
  return CopiesPages(sm75, format) && dim != kWideHead ? 2 : 1;
}

template <int kDim>
__device__ void LoadRotatedQueries(const AttentionOp& op, const DecodeWork& work, std::byte* tile) {
#pragma unroll
  for (int i = threadIdx.x; i < kBlockHeads * kDim / 8; i += kWarps * kWarpSize) {
    const int head = i / (kDim / 8);
    const int piece = i % (kDim / 8);
    const float* query = op.qkv + HeadOffset(op.shape, work.sequence.first_row,
                                             work.first_head + min(head, work.heads - 1));
    *reinterpret_cast<uint4*>(tile + SwizzledOffset<kDim>(head, piece)) =
        LoadQueryPiece(query + piece * 8, op.scale);
  }
}

// Each warp takes every fourth page of the block's split. If `rope` has rows, RoPE is fused into
// this kernel, and the older tokens are loaded while the previous kernel is still running.
template <int kDim, bool kSm75, KvFormat kFormat>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    DecodeAttentionKernel(SPILLWAY_GRID_CONSTANT AttentionOp op,
                          SPILLWAY_GRID_CONSTANT RopeKvOp rope, int spare_splits,
                          uint32_t* counters) {
  extern __shared__ __align__(128) std::byte tiles[];
  __shared__ uint4 key_and_value[2 * kDim / 8];
  constexpr int kTileBytes = kPageTokens * kDim * 2;
  constexpr int kAhead = PagesInFlight(kDim, kSm75, kFormat);
  constexpr bool kIsInt8 = kFormat == KvFormat::kInt8;
  LetNextKernelStart();
  const KvSplit split = FindSplit(op, spare_splits);
  if (split.sequence < 0) return;
  const DecodeWork work(op, split, kBlockHeads);
  const SequenceRows& sequence = work.sequence;
  const int first_page = work.first_page + Warp();
  const bool rotates = !kIsInt8 && kDim != kWideHead && rope.rows > 0;
  const int cached_tokens = sequence.length - (rotates ? 1 : 0);

  const auto page_at = [&](int index) {
    return op.pages[sequence.first_page + min(index, work.end_page - 1)];
  };
  const auto stage_offset = [&](int iteration) {
    return (1 + (Warp() * kAhead + iteration % kAhead) * 2) * kTileBytes;
  };
  const auto stage_of = [&](int iteration) {
    return SharedAddress(tiles) + stage_offset(iteration);
  };
  [[maybe_unused]] Int8Page<kDim> int8_keys;
  [[maybe_unused]] Int8Page<kDim> int8_values;
  const auto fetch = [&](int index, int page, int iteration) {
    if (index < work.end_page) {
      const int tokens = cached_tokens - index * kPageTokens;
      if constexpr (kIsInt8) {
        int8_keys.Load(Int8Block(op.cache, op.shape, page, work.kv_head), tokens);
        int8_values.Load(Int8Block(op.cache, op.shape, page, op.shape.kv_heads + work.kv_head),
                         tokens);
      } else {
        const __half* keys = PageKeys(op.cache, op.shape, page, work.kv_head);
        FetchPage<kDim, kSm75>(stage_of(iteration), keys, tokens);
        FetchPage<kDim, kSm75>(stage_of(iteration) + kTileBytes, keys + ValueOffset(op.shape),
                               tokens);
      }
    }
    if constexpr (CopiesPages(kSm75, kFormat)) CommitCopies();
  };
  const int first_pages[2] = {page_at(first_page), page_at(first_page + kWarps)};
  if (!rotates) AwaitEarlierKernels();
#pragma unroll
  for (int iteration = 0; iteration < kAhead; ++iteration)
    fetch(first_page + iteration * kWarps, first_pages[iteration], iteration);
  if (op.output_places != nullptr && static_cast<int>(threadIdx.x) < work.heads * kDim / 8)
    Prefetch(op.output_places + work.first_head * kDim + 8 * threadIdx.x);
  if (rotates) {
    FusedRope<kDim> token(rope, work);
    AwaitEarlierKernels();
    token.Write(op.scale, tiles, key_and_value);
  } else {
    LoadRotatedQueries<kDim>(op, work, tiles);
  }
  __syncthreads();

  FlashState<kDim, 1, kPageTokens, kSm75> state;
  for (int index = first_page, iteration = 0; index < work.end_page; index += kWarps, ++iteration) {
    const int later_page = page_at(index + kAhead * kWarps);
    if constexpr (CopiesPages(kSm75, kFormat)) AwaitCopies<kAhead - 1>();
    if constexpr (kIsInt8) {
      int8_keys.Widen(tiles + stage_offset(iteration));
      int8_values.Widen(tiles + stage_offset(iteration) + kTileBytes);
      fetch(index + kAhead * kWarps, later_page, iteration);
    }
    __syncwarp();
    if (rotates && index == cached_tokens / kPageTokens) {
      constexpr int kPieces = kDim / 8;
      if (Lane() < 2 * kPieces) {
        *reinterpret_cast<uint4*>(tiles + stage_offset(iteration) + Lane() / kPieces * kTileBytes +
                                  SwizzledOffset<kDim>(cached_tokens % kPageTokens,
                                                       Lane() % kPieces)) = key_and_value[Lane()];
      }
      __syncwarp();
    }
    state.Score(SharedAddress(tiles), stage_of(iteration));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      state.Mask(0, half, work.first_key - index * kPageTokens,
                 sequence.length - 1 - index * kPageTokens);
    }
    state.UpdateSoftmax();
    state.AddValues(stage_of(iteration) + kTileBytes);
    __syncwarp();
    if constexpr (!kIsInt8) fetch(index + kAhead * kWarps, later_page, iteration);
  }

  __syncthreads();
  auto* warp_results = reinterpret_cast<float*>(tiles);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float weight = state.RowWeight(0, half);
    const int head = half * 8 + Lane() / 4;
    if (head >= work.heads) continue;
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
  work.Finish(op, kDim, warp_results, counters);
}

template <KvFormat kFormat>
auto DecodeKernelFor(const LaunchContext& context, int head_dim) {
  if (context.cores == Cores::kSm75)
    return head_dim == 64 ? DecodeAttentionKernel<64, true, kFormat>
                          : DecodeAttentionKernel<128, true, kFormat>;
  if (head_dim == kWideHead) return DecodeAttentionKernel<kWideHead, false, kFormat>;
  return head_dim == 64 ? DecodeAttentionKernel<64, false, kFormat>
                        : DecodeAttentionKernel<128, false, kFormat>;
}

}  // namespace

cudaError_t PreloadDecodeAttention(const LaunchContext& context) {
  for (const int dim : {64, 128, kWideHead}) {
    if (const cudaError_t error = Preload(context, DecodeKernelFor<KvFormat::kF16>(context, dim),
                                          DecodeKernelFor<KvFormat::kInt8>(context, dim))) {
      return error;
    }
  }
  return cudaSuccess;
}

cudaError_t RunDecodeAttention(const LaunchContext& context, const AttentionOp& op,
                               const RopeKvOp& rope) {
  const DecodeGrid plan = PlanDecodeGrid(context, op.shape, op.single_row_sequences, kBlockHeads);
  const int tiles =
      1 +
      kWarps * 2 * PagesInFlight(op.shape.head_dim, context.cores == Cores::kSm75, op.cache.format);
  const Grid grid = {dim3(plan.head_blocks, plan.splits), kWarps * kWarpSize,
                     tiles * kPageTokens * op.shape.head_dim * 2};
  const auto kernel = op.cache.format == KvFormat::kF16
                          ? DecodeKernelFor<KvFormat::kF16>(context, op.shape.head_dim)
                          : DecodeKernelFor<KvFormat::kInt8>(context, op.shape.head_dim);
  return Launch(context, kernel, grid, op, rope, plan.spare_splits, context.counters);
}

}  // namespace spillway::cuda
