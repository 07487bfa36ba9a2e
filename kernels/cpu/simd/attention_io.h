#pragma once

// How both attention kernels read queries and the cache, and write results.

#include "kernels/cpu/simd/vector_math.h"

namespace spillway::SPILLWAY_TARGET {

// Stands for the highest score before any is seen. Finite, so that differences are never NaN.
inline constexpr float kNoScore = std::numeric_limits<float>::lowest();

inline const float* QueryOf(const AttentionOp& op, size_t row, int head) {
  return op.qkv + (row * (op.shape.heads + 2 * op.shape.kv_heads) + head) * op.shape.head_dim;
}

inline const uint16_t* CachedAt(const AttentionTask& task, int cached_head, unsigned position) {
  const AttentionOp& op = task.op;
  const size_t page = op.pages[task.sequence.first_page + position / kPageTokens];
  const size_t slot = cached_head * kPageTokens + position % kPageTokens;
  return reinterpret_cast<const uint16_t*>(op.cache.base + page * op.cache.page_bytes) +
         slot * op.shape.head_dim;
}

// Widens one block of keys or values, from `positions.begin`, to [kKeysPerBlock][PaddedHeadDim].
// Whatever lies beyond the head or `positions.end` becomes zero.
inline void WidenCached(const AttentionTask& task, int cached_head, Interval positions,
                        float* block) {
  const int dim = task.op.shape.head_dim;
  const size_t padded = PaddedHeadDim(task.op.shape);
  const int count = std::min(kKeysPerBlock, positions.end - positions.begin);
  if (count < kKeysPerBlock || dim % kMostLanes != 0) {
    std::memset(block, 0, kKeysPerBlock * padded * sizeof(float));
  }
  for (int position = positions.begin; position < positions.begin + count; ++position) {
    const uint16_t* halves = CachedAt(task, cached_head, position);
    // Pages are scattered, so the hardware cannot guess the next block.
    const uint16_t* ahead =
        CachedAt(task, cached_head, std::min(position + kKeysPerBlock, positions.end - 1));
    int i = 0;
    for (; i + kLanes <= dim; i += kLanes) {
      __builtin_prefetch(ahead + i);
      Store(LoadHalves(halves + i), block + i);
    }
    if (i < dim) ToFloats(DType::kF16, halves + i, dim - i, block + i);
    block += padded;
  }
}

// `channels` holds PaddedHeadDim values.
inline void StoreHead(const AttentionOp& op, int row, int head, const float* channels) {
  const int dim = op.shape.head_dim;
  if (op.output_places == nullptr) {
    for (int i = 0; i < dim; i += kLanes) {
      StoreOutput(Load(channels + i), op.output, row, head * dim + i, dim - i);
    }
    return;
  }
  for (int i = 0; i < dim; ++i) {
    StoreOutput(Splat(channels[i]), op.output, row, op.output_places[head * dim + i], 1);
  }
}

// Unlike Exp alone, keeps NaN, so that a broken sequence is noticed at its logits.
inline Floats WeightOf(Floats score_below_highest) {
  return score_below_highest <= 0 ? Exp(score_below_highest) : score_below_highest;
}

}  // namespace spillway::SPILLWAY_TARGET
