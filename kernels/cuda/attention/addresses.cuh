#pragma once

#include "kernels/cuda/primitives/numbers.cuh"

namespace spillway::cuda {

// The keys of one head in one page: [kPageTokens][head_dim].
__device__ inline __half* PageKeys(const KvLayer& cache, const HeadShape& shape, int page,
                                   int kv_head) {
  return reinterpret_cast<__half*>(cache.base + page * cache.page_bytes) +
         kv_head * kPageTokens * shape.head_dim;
}

// The distance from a key to its value, in elements.
__device__ inline int ValueOffset(const HeadShape& shape) {
  return shape.kv_heads * kPageTokens * shape.head_dim;
}

// Query heads come first in a row, then key heads, then value heads.
__device__ inline size_t HeadOffset(const HeadShape& shape, int row, int head) {
  return (static_cast<size_t>(row) * (shape.heads + 2 * shape.kv_heads) + head) * shape.head_dim;
}

__device__ inline int FirstVisibleKey(const AttentionOp& op, int position) {
  return op.window == 0 ? 0 : max(0, position - op.window + 1);
}

__device__ inline void StoreChannel(const AttentionOp& op, int row, int channel, float value) {
  StoreValue(op.output, row, op.output_places == nullptr ? channel : op.output_places[channel],
             value);
}

__device__ inline void StoreChannels(const AttentionOp& op, int row, int channel, float first,
                                     float second) {
  if (op.output_places == nullptr) {
    StorePair(op.output, row, channel, first, second);
  } else {
    StoreChannel(op, row, channel, first);
    StoreChannel(op, row, channel + 1, second);
  }
}

}  // namespace spillway::cuda
