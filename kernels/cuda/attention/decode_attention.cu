// Attention on tensor cores for sequences with one row.

#include "kernels/cuda/attention/parts.cuh"
#include "kernels/cuda/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kBlockHeads = 16;

// Each warp takes every fourth page of the part, fetching one ahead.
template <int kDim>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    DecodeAttentionKernel(SPILLWAY_IN_PLACE AttentionOp op, int spare_parts, uint32_t* counters) {
  extern __shared__ __align__(128) std::byte tiles[];
  constexpr int kTileBytes = kPageTokens * kDim * 2;
  LetNextKernelStart();
  const Part part = FindPart(op, spare_parts);
  if (part.sequence < 0) return;
  const DecodeShare share(op, part, kBlockHeads);
  const SequenceRows& sequence = share.sequence;
  const int first_page = share.first_page + Warp();

  const auto page_at = [&](int index) {
    return op.pages[sequence.first_page + min(index, share.end_page - 1)];
  };
  const auto stage_of = [&](int turn) {
    return SharedAddress(tiles) + (1 + (Warp() * 2 + turn % 2) * 2) * kTileBytes;
  };
  const auto fetch = [&](int index, int page, int turn) {
    if (index < share.end_page) {
      const __half* keys = PageKeys(op.cache, op.shape, page, share.kv_head);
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
    const float* query = op.qkv + HeadOffset(op.shape, sequence.first_row,
                                             share.first_head + min(head, share.heads - 1));
    *reinterpret_cast<uint4*>(tiles + PieceOffset<kDim>(head, piece)) =
        LoadQueryPiece(query + piece * 8, op.scale);
  }
  __syncthreads();

  FlashState<kDim, 1, kPageTokens> state;
  for (int index = first_page, turn = 0; index < share.end_page; index += kWarps, ++turn) {
    const int later_page = page_at(index + 2 * kWarps);
    AwaitCopies<1>();
    __syncwarp();
    state.Score(SharedAddress(tiles), stage_of(turn));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      state.Mask(0, half, share.first_key - index * kPageTokens,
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

}  // namespace

cudaError_t PreloadDecodeAttention(const LaunchContext& context) {
  return Preload(context, DecodeAttentionKernel<64>, DecodeAttentionKernel<128>);
}

cudaError_t RunDecodeAttention(const LaunchContext& context, const AttentionOp& op) {
  const DecodeGrid plan = PlanDecodeGrid(context, op.shape, op.single_row_sequences, kBlockHeads);
  const Grid grid = {dim3(plan.head_blocks, plan.parts), kWarps * kWarpSize,
                     (1 + kWarps * 4) * kPageTokens * op.shape.head_dim * 2};
  return Launch(context,
                op.shape.head_dim == 64 ? DecodeAttentionKernel<64> : DecodeAttentionKernel<128>,
                grid, op, plan.spare_parts, context.counters);
}

}  // namespace spillway::cuda
