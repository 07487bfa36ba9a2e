#pragma once

#include "kernels/api/ops.h"
#include "kernels/cuda/launch_context.h"

namespace spillway::cuda {

// Picks among the kernels below.
cudaError_t RunAttention(const LaunchContext& context, const AttentionOp& op);
// Whether RunDecodeAttention can do the work of both ops.
bool DecodeAttentionFusesRope(const LaunchContext& context, const RopeKvOp& rope,
                              const AttentionOp& op);

// The decode kernels cut each sequence's keys into splits (see split_kv.cuh). A block takes one
// split, for up to `block_heads` query heads that share a KV head.
struct DecodeGrid {
  int head_blocks = 0;
  int splits = 0;
  int spare_splits = 0;  // beyond one for each sequence
};
inline constexpr int kMaxDecodeSplits = 48;  // of one sequence
DecodeGrid PlanDecodeGrid(const LaunchContext& context, const HeadShape& shape, int sequences,
                          int block_heads);

// Heads of this size need so many registers and so much shared memory that a warp takes fewer
// queries or pages at a time. sm75 has no room for them at all.
inline constexpr int kWideHead = 256;

// A split's partial result is head_dim weighted sums, then the highest score and the weights' sum.
constexpr int ResultFloats(int head_dim) { return head_dim + 4; }

// On tensor cores, for the sequences with one row.
cudaError_t PreloadDecodeAttention(const LaunchContext& context);
size_t DecodeAttentionWorkspace(const LaunchContext& context, const HeadShape& shape,
                                int sequences);
cudaError_t RunDecodeAttention(const LaunchContext& context, const AttentionOp& op,
                               const RopeKvOp& rope = {});

// On tensor cores, for the sequences with several rows.
cudaError_t PreloadPrefillAttention(const LaunchContext& context);
size_t PrefillSplitBytes(const LaunchContext& context);
cudaError_t RunPrefillAttention(const LaunchContext& context, const AttentionOp& op);

// Without tensor cores, for a head size that is a multiple of 8 up to 256.
cudaError_t PreloadPortableAttention(const LaunchContext& context);
cudaError_t RunPortableDecode(const LaunchContext& context, const AttentionOp& op);
cudaError_t RunPortablePrefill(const LaunchContext& context, const AttentionOp& op);

// The slow fallback, for any other head size.
cudaError_t PreloadPlainAttention(const LaunchContext& context);
cudaError_t RunPlainAttention(const LaunchContext& context, const AttentionOp& op);

}  // namespace spillway::cuda
