#pragma once

#include "kernels/api/ops.h"
#include "kernels/cuda/launch_context.h"

namespace spillway::cuda {

// Picks among the kernels below.
cudaError_t RunAttention(const LaunchContext& context, const AttentionOp& op);
// Whether RunDecodeAttention alone does the work of both.
bool DecodeAttentionRotates(const LaunchContext& context, const RopeKvOp& rope,
                            const AttentionOp& op);

// A block of the decode kernels takes this many heads at most, and one part of one sequence.
struct DecodeGrid {
  int head_blocks = 0;
  int parts = 0;
  int spare_parts = 0;  // beyond one for each sequence
};
inline constexpr int kMaxDecodeParts = 48;  // of one sequence
DecodeGrid PlanDecodeGrid(const LaunchContext& context, const HeadShape& shape, int sequences,
                          int block_heads);

// Heads of this size crowd registers and shared memory, so a warp takes less of them at a time.
// sm75 has no room for them at all.
inline constexpr int kWideHead = 256;

// An unfinished result is head_dim weighted sums, then the highest score and the weights' sum.
constexpr int ResultFloats(int head_dim) { return head_dim + 4; }

// On tensor cores, for the sequences with one row.
cudaError_t PreloadDecodeAttention(const LaunchContext& context);
size_t DecodeAttentionWorkspace(const LaunchContext& context, const HeadShape& shape,
                                int sequences);
cudaError_t RunDecodeAttention(const LaunchContext& context, const AttentionOp& op,
                               const RopeKvOp& rope = {});

// For the others.
cudaError_t PreloadPrefillAttention(const LaunchContext& context);
size_t PrefillPartsBytes(const LaunchContext& context);
cudaError_t RunPrefillAttention(const LaunchContext& context, const AttentionOp& op);

// In float32, for either kind, with a head size that is a multiple of 8 up to 256.
cudaError_t PreloadPortableAttention(const LaunchContext& context);
cudaError_t RunPortableDecode(const LaunchContext& context, const AttentionOp& op);
cudaError_t RunPortablePrefill(const LaunchContext& context, const AttentionOp& op);

// For all of them, with any other head size.
cudaError_t PreloadPlainAttention(const LaunchContext& context);
cudaError_t RunPlainAttention(const LaunchContext& context, const AttentionOp& op);

}  // namespace spillway::cuda
