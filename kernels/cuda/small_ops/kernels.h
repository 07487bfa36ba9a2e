#pragma once

#include "kernels/api/ops.h"
#include "kernels/api/sample_op.h"
#include "kernels/cuda/launch_context.h"
#include "kernels/cuda/matmul/layouts.h"

namespace spillway::cuda {

// A dense matrix in whichever layout is set, or absent if neither is.
struct EmbeddingTable {
  TiledMatrix tiled;
  PlainMatrix plain;
  Codebook codebook;
};

// The compute capability (80 for 8.0) whose instructions the loaded kernels were compiled with.
cudaError_t GetCompiledCapability(int* capability);

cudaError_t PreloadRowOps(const LaunchContext& context);
cudaError_t RunEmbed(const LaunchContext& context, const EmbedOp& op, int width,
                     const EmbeddingTable& tokens, const EmbeddingTable& positions);
// Whether the op is an RMS norm without a bias, into aligned 16-bit rows. That has a faster kernel.
bool IsFastRmsNorm(const NormOp& op);
cudaError_t RunNorm(const LaunchContext& context, const NormOp& op);
cudaError_t RunGate(const LaunchContext& context, const GateOp& op);
cudaError_t RunRopeKv(const LaunchContext& context, const RopeKvOp& op);

cudaError_t PreloadAttentionGates(const LaunchContext& context);
cudaError_t RunStripGates(const LaunchContext& context, const StripGatesOp& op);
cudaError_t RunApplyGates(const LaunchContext& context, const ApplyGatesOp& op);

cudaError_t PreloadSample(const LaunchContext& context);
cudaError_t RunSample(const LaunchContext& context, const SampleOp& op);

}  // namespace spillway::cuda
