#pragma once

#include "kernels/api/ops.h"
#include "kernels/cuda/launch_context.h"

namespace spillway::cuda {

constexpr bool HasTensorCoreAttention(int head_dim) { return head_dim == 64 || head_dim == 128; }

// For the sequences with one row.
cudaError_t PreloadDecodeAttention(const LaunchContext& context);
size_t DecodeAttentionWorkspace(const LaunchContext& context, const HeadShape& shape,
                                int sequences);
cudaError_t RunDecodeAttention(const LaunchContext& context, const AttentionOp& op);

// For the others.
cudaError_t PreloadPrefillAttention(const LaunchContext& context);
cudaError_t RunPrefillAttention(const LaunchContext& context, const AttentionOp& op);

// For all of them, with any head size, on any card.
cudaError_t PreloadPlainAttention(const LaunchContext& context);
cudaError_t RunPlainAttention(const LaunchContext& context, const AttentionOp& op);

}  // namespace spillway::cuda
