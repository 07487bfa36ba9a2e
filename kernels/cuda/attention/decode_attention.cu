// Attention on tensor cores for sequences with one row.

#include "kernels/cuda/attention/new_token.cuh"
#include "kernels/cuda/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kBlockHeads = 16;

// Only asynchronous copies can fetch a page ahead.
constexpr int PagesInFlight(bool sm75) { return sm75 ? 1 : 2; }

template <int kDim>
__device__ void LoadRotatedQueries(const AttentionOp& op, const DecodeShare& share,
                                   std::byte* tile) {
#pragma unroll
  for (int i = threadIdx.x; i < kBlockHeads * kDim / 8; i += kWarps * kWarpSize) {
    const int head = i / (kDim / 8);
    const int piece = i % (kDim / 8);
    const float* query = op.qkv + HeadOffset(op.shape, share.sequence.first_row,
                                             share.first_head + min(head, share.heads - 1));
    *reinterpret_cast<uint4*>(tile + PieceOffset<kDim>(head, piece)) =
        LoadQueryPiece(query + piece * 8, op.scale);
  }
}

// Each warp takes every fourth page of the part. If `rope` has rows, its work is done here, and
// the older tokens arrive while the kernel before this one still runs.
template <int kDim, bool kSm75>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    DecodeAttentionKernel(SPILLWAY_IN_PLACE AttentionOp op, SPILLWAY_IN_PLACE RopeKvOp rope,
                          int spare_parts, uint32_t* counters) {
  extern __shared__ __align__(128) std::byte tiles[];
  __shared__ uint4 key_and_value[2 * kDim / 8];
  constexpr int kTileBytes = kPageTokens * kDim * 2;
  constexpr int kAhead = PagesInFlight(kSm75);
  LetNextKernelStart();
  const Part part = FindPart(op, spare_parts);
  if (part.sequence < 0) return;
  const DecodeShare share(op, part, kBlockHeads);
  const SequenceRows& sequence = share.sequence;
  const int first_page = share.first_page + Warp();
  const bool rotates = rope.rows > 0;
  const int cached_tokens = sequence.length - (rotates ? 1 : 0);

  const auto page_at = [&](int index) {
    return op.pages[sequence.first_page + min(index, share.end_page - 1)];
  };
  const auto stage_offset = [&](int turn) {
    return (1 + (Warp() * kAhead + turn % kAhead) * 2) * kTileBytes;
  };
  const auto stage_of = [&](int turn) { return SharedAddress(tiles) + stage_offset(turn); };
  const auto fetch = [&](int index, int page, int turn) {
    if (index < share.end_page) {
      const __half* keys = PageKeys(op.cache, op.shape, page, share.kv_head);
      const int tokens = cached_tokens - index * kPageTokens;
      FetchPage<kDim, kSm75>(stage_of(turn), keys, tokens);
      FetchPage<kDim, kSm75>(stage_of(turn) + kTileBytes, keys + ValueOffset(op.shape), tokens);
    }
    if constexpr (!kSm75) CommitCopies();
  };
  const int first_pages[2] = {page_at(first_page), page_at(first_page + kWarps)};
  if (!rotates) AwaitEarlierKernels();
#pragma unroll
  for (int turn = 0; turn < kAhead; ++turn)
    fetch(first_page + turn * kWarps, first_pages[turn], turn);
  if (rotates) {
    NewToken<kDim> token(rope, share);
    AwaitEarlierKernels();
    token.Write(op.scale, tiles, key_and_value);
  } else {
    LoadRotatedQueries<kDim>(op, share, tiles);
  }
  __syncthreads();

  FlashState<kDim, 1, kPageTokens, kSm75> state;
  for (int index = first_page, turn = 0; index < share.end_page; index += kWarps, ++turn) {
    const int later_page = page_at(index + kAhead * kWarps);
    if constexpr (!kSm75) AwaitCopies<kAhead - 1>();
    __syncwarp();
    if (rotates && index == cached_tokens / kPageTokens) {
      constexpr int kPieces = kDim / 8;
      if (Lane() < 2 * kPieces) {
        *reinterpret_cast<uint4*>(tiles + stage_offset(turn) + Lane() / kPieces * kTileBytes +
                                  PieceOffset<kDim>(cached_tokens % kPageTokens,
                                                    Lane() % kPieces)) = key_and_value[Lane()];
      }
      __syncwarp();
    }
    state.Score(SharedAddress(tiles), stage_of(turn));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      state.Mask(0, half, share.first_key - index * kPageTokens,
                 sequence.length - 1 - index * kPageTokens);
    }
    state.Weigh();
    state.AddValues(stage_of(turn) + kTileBytes);
    __syncwarp();
    fetch(index + kAhead * kWarps, later_page, turn);
  }

  __syncthreads();
  auto* warp_results = reinterpret_cast<float*>(tiles);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float weight = state.RowWeight(0, half);
    const int head = half * 8 + Lane() / 4;
    if (head >= share.heads) continue;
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
  share.Finish(op, kDim, warp_results, counters);
}

auto DecodeKernelFor(const LaunchContext& context, int head_dim) {
  if (context.cores == Cores::kSm75)
    return head_dim == 64 ? DecodeAttentionKernel<64, true> : DecodeAttentionKernel<128, true>;
  return head_dim == 64 ? DecodeAttentionKernel<64, false> : DecodeAttentionKernel<128, false>;
}

}  // namespace

cudaError_t PreloadDecodeAttention(const LaunchContext& context) {
  return Preload(context, DecodeKernelFor(context, 64), DecodeKernelFor(context, 128));
}

cudaError_t RunDecodeAttention(const LaunchContext& context, const AttentionOp& op,
                               const RopeKvOp& rope) {
  const DecodeGrid plan = PlanDecodeGrid(context, op.shape, op.single_row_sequences, kBlockHeads);
  const int tiles = 1 + kWarps * 2 * PagesInFlight(context.cores == Cores::kSm75);
  const Grid grid = {dim3(plan.head_blocks, plan.parts), kWarps * kWarpSize,
                     tiles * kPageTokens * op.shape.head_dim * 2};
  return Launch(context, DecodeKernelFor(context, op.shape.head_dim), grid, op, rope,
                plan.spare_parts, context.counters);
}

}  // namespace spillway::cuda
