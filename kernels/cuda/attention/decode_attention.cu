// Attention on tensor cores for sequences with one row.

#include "kernels/cuda/attention/coded_page.cuh"
#include "kernels/cuda/attention/new_token.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kBlockHeads = 16;

// Only asynchronous copies can fetch a page ahead into a tile. Codes wait in registers instead.
constexpr bool CopiesPages(bool sm75, KvFormat format) { return !sm75 && format == KvFormat::kF16; }
constexpr int PagesInFlight(int dim, bool sm75, KvFormat format) {
  return CopiesPages(sm75, format) && dim != kWideHead ? 2 : 1;
}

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
template <int kDim, bool kSm75, KvFormat kFormat>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    DecodeAttentionKernel(SPILLWAY_IN_PLACE AttentionOp op, SPILLWAY_IN_PLACE RopeKvOp rope,
                          int spare_parts, uint32_t* counters) {
  extern __shared__ __align__(128) std::byte tiles[];
  __shared__ uint4 key_and_value[2 * kDim / 8];
  constexpr int kTileBytes = kPageTokens * kDim * 2;
  constexpr int kAhead = PagesInFlight(kDim, kSm75, kFormat);
  constexpr bool kCoded = kFormat == KvFormat::kInt8;
  LetNextKernelStart();
  const Part part = FindPart(op, spare_parts);
  if (part.sequence < 0) return;
  const DecodeShare share(op, part, kBlockHeads);
  const SequenceRows& sequence = share.sequence;
  const int first_page = share.first_page + Warp();
  const bool rotates = !kCoded && kDim != kWideHead && rope.rows > 0;
  const int cached_tokens = sequence.length - (rotates ? 1 : 0);

  const auto page_at = [&](int index) {
    return op.pages[sequence.first_page + min(index, share.end_page - 1)];
  };
  const auto stage_offset = [&](int turn) {
    return (1 + (Warp() * kAhead + turn % kAhead) * 2) * kTileBytes;
  };
  const auto stage_of = [&](int turn) { return SharedAddress(tiles) + stage_offset(turn); };
  [[maybe_unused]] CodedPage<kDim> coded_keys;
  [[maybe_unused]] CodedPage<kDim> coded_values;
  const auto fetch = [&](int index, int page, int turn) {
    if (index < share.end_page) {
      const int tokens = cached_tokens - index * kPageTokens;
      if constexpr (kCoded) {
        coded_keys.Load(CodeBlock(op.cache, op.shape, page, share.kv_head), tokens);
        coded_values.Load(CodeBlock(op.cache, op.shape, page, op.shape.kv_heads + share.kv_head),
                          tokens);
      } else {
        const __half* keys = PageKeys(op.cache, op.shape, page, share.kv_head);
        FetchPage<kDim, kSm75>(stage_of(turn), keys, tokens);
        FetchPage<kDim, kSm75>(stage_of(turn) + kTileBytes, keys + ValueOffset(op.shape), tokens);
      }
    }
    if constexpr (CopiesPages(kSm75, kFormat)) CommitCopies();
  };
  const int first_pages[2] = {page_at(first_page), page_at(first_page + kWarps)};
  if (!rotates) AwaitEarlierKernels();
#pragma unroll
  for (int turn = 0; turn < kAhead; ++turn)
    fetch(first_page + turn * kWarps, first_pages[turn], turn);
  if (op.output_places != nullptr && static_cast<int>(threadIdx.x) < share.heads * kDim / 8)
    Prefetch(op.output_places + share.first_head * kDim + 8 * threadIdx.x);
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
    if constexpr (CopiesPages(kSm75, kFormat)) AwaitCopies<kAhead - 1>();
    if constexpr (kCoded) {
      coded_keys.Widen(tiles + stage_offset(turn));
      coded_values.Widen(tiles + stage_offset(turn) + kTileBytes);
      fetch(index + kAhead * kWarps, later_page, turn);
    }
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
    if constexpr (!kCoded) fetch(index + kAhead * kWarps, later_page, turn);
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
  const Grid grid = {dim3(plan.head_blocks, plan.parts), kWarps * kWarpSize,
                     tiles * kPageTokens * op.shape.head_dim * 2};
  const auto kernel = op.cache.format == KvFormat::kF16
                          ? DecodeKernelFor<KvFormat::kF16>(context, op.shape.head_dim)
                          : DecodeKernelFor<KvFormat::kInt8>(context, op.shape.head_dim);
  return Launch(context, kernel, grid, op, rope, plan.spare_parts, context.counters);
}

}  // namespace spillway::cuda
