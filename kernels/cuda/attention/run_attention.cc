#include <algorithm>

#include "base/sizes.h"
#include "kernels/cuda/attention/kernels.h"

namespace spillway::cuda {
namespace {

constexpr int kDecodeBlocksPerMultiprocessor = 2;

bool UsesTensorCores(const LaunchContext& context, const HeadShape& shape) {
  if (shape.head_dim == kWideHead) return context.cores == Cores::kSm80;
  return context.cores != Cores::kPortable && (shape.head_dim == 64 || shape.head_dim == 128);
}

}  // namespace

DecodeGrid PlanDecodeGrid(const LaunchContext& context, const HeadShape& shape, int sequences,
                          int block_heads) {
  DecodeGrid grid;
  grid.head_blocks = shape.kv_heads * CeilDiv(shape.heads / shape.kv_heads, block_heads);
  grid.spare_splits =
      CeilDiv(kDecodeBlocksPerMultiprocessor * context.multiprocessors, grid.head_blocks);
  // With one spare split, no sequence is cut, so no counters are needed.
  if ((sequences + grid.spare_splits) * grid.head_blocks > kCounterCount) grid.spare_splits = 1;
  grid.splits = std::min(sequences + grid.spare_splits - 1, sequences * kMaxDecodeSplits);
  return grid;
}

size_t DecodeAttentionWorkspace(const LaunchContext& context, const HeadShape& shape,
                                int sequences) {
  const int spare_splits =
      CeilDiv(kDecodeBlocksPerMultiprocessor * context.multiprocessors, shape.kv_heads);
  return sizeof(float) * (sequences + spare_splits) * shape.heads * ResultFloats(shape.head_dim);
}

cudaError_t RunAttention(const LaunchContext& context, const AttentionOp& op) {
  const int dim = op.shape.head_dim;
  if (dim % 8 != 0 || dim > 256) return RunPlainAttention(context, op);
  const bool tiled = UsesTensorCores(context, op.shape);
  if (op.single_row_sequences > 0) {
    const cudaError_t error =
        tiled ? RunDecodeAttention(context, op) : RunPortableDecode(context, op);
    if (error != cudaSuccess) return error;
  }
  if (op.single_row_sequences == op.sequence_count) return cudaSuccess;
  return tiled ? RunPrefillAttention(context, op) : RunPortablePrefill(context, op);
}

bool DecodeAttentionFusesRope(const LaunchContext& context, const RopeKvOp& rope,
                              const AttentionOp& op) {
  return UsesTensorCores(context, op.shape) && op.shape.head_dim != kWideHead &&
         op.single_row_sequences == op.sequence_count && rope.rotary_dim == op.shape.head_dim &&
         !rope.adjacent_pairs && op.cache.format == KvFormat::kF16;
}

}  // namespace spillway::cuda
