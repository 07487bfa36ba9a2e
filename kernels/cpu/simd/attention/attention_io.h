#pragma once

// How both attention kernels read queries and the cache, and write results.

#include "kernels/cpu/simd/vector/vector_math.h"

namespace spillway::SPILLWAY_TARGET {

// Stands for the highest score before any is seen. Finite, so that differences are never NaN.
inline constexpr float kNoScore = std::numeric_limits<float>::lowest();

inline const float* QueryOf(const AttentionOp& op, size_t row, int head) {
  return op.qkv + (row * (op.shape.heads + 2 * op.shape.kv_heads) + head) * op.shape.head_dim;
}

template <KvFormat kFormat>
const std::byte* BlockAt(const AttentionTask& task, size_t cached_head, unsigned position) {
  const AttentionOp& op = task.op;
  const size_t page = op.pages[task.sequence.first_page + position / kPageTokens];
  return op.cache.base + page * op.cache.page_bytes +
         cached_head * KvBlockBytes(kFormat, op.shape.head_dim);
}

inline const uint16_t* CachedAt(const AttentionTask& task, int cached_head, unsigned position) {
  const size_t slot = position % kPageTokens;
  return reinterpret_cast<const uint16_t*>(BlockAt<KvFormat::kF16>(task, cached_head, position)) +
         slot * task.op.shape.head_dim;
}

// GCC widens a vector of bytes lane by lane, unless it is given the instruction.
inline Floats LoadSignedBytes(const int8_t* source) {
#if defined(__x86_64__) && SPILLWAY_TARGET_LANES == 16
  return ToFloat(As<Ints>(_mm512_maskz_cvtepi8_epi32(0xFFFF, Load<__m128i>(source))));
#elif defined(__x86_64__) && SPILLWAY_TARGET_LANES == 8
  return ToFloat(As<Ints>(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(Load<int64_t>(source)))));
#else
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  return __builtin_convertvector(Load<Bytes>(source), Floats);
#endif
}

inline float WidenScale(uint16_t half) {
  const Shorts halves = Shorts{} + half;
  return LoadHalves(&halves)[0];
}

// Widens the first `count` of `positions` from 8-bit codes, into rows of PaddedHeadDim.
inline void WidenCodes(const AttentionTask& task, int cached_head, Interval positions, int count,
                       float* rows) {
  const int dim = task.op.shape.head_dim;
  const size_t padded = PaddedHeadDim(task.op.shape);
  for (int position = positions.begin; position < positions.begin + count;
       ++position, rows += padded) {
    const std::byte* block = BlockAt<KvFormat::kInt8>(task, cached_head, position);
    const std::byte* ahead = BlockAt<KvFormat::kInt8>(
        task, cached_head, std::min(position + kKeysPerBlock, positions.end - 1));
    const int slot = position % kPageTokens;
    const int first_code = slot * dim;
    const int first_scale = KvScalesOffset(dim, slot);
    __builtin_prefetch(ahead + first_scale);
    for (int first = 0; first < dim; first += kKvGroupChannels) {
      __builtin_prefetch(ahead + first_code + first);
      const auto* codes = reinterpret_cast<const int8_t*>(block + first_code + first);
      const float scale = WidenScale(
          reinterpret_cast<const uint16_t*>(block + first_scale)[first / kKvGroupChannels]);
      if (first + kKvGroupChannels > dim) {
        for (int i = 0; i < dim - first; ++i)
          rows[first + i] = static_cast<float>(codes[i]) * scale;
        break;
      }
      SPILLWAY_UNROLL
      for (int i = 0; i < kKvGroupChannels; i += kLanes)
        Store(LoadSignedBytes(codes + i) * scale, rows + first + i);
    }
  }
}

// Widens one block of keys or values, from `positions.begin`, to [kKeysPerBlock][PaddedHeadDim].
// Whatever lies beyond the head or `positions.end` becomes zero.
inline void WidenCached(const AttentionTask& task, int cached_head, Interval positions,
                        float* block) {
  const int dim = task.op.shape.head_dim;
  const size_t padded = PaddedHeadDim(task.op.shape);
  const int count = std::min(kKeysPerBlock, positions.end - positions.begin);
  if (count < kKeysPerBlock || dim % kMaxLanes != 0) {
    std::memset(block, 0, kKeysPerBlock * padded * sizeof(float));
  }
  if (task.op.cache.format == KvFormat::kInt8) {
    WidenCodes(task, cached_head, positions, count, block);
    return;
  }
  for (int position = positions.begin; position < positions.begin + count; ++position) {
    const uint16_t* halves = CachedAt(task, cached_head, position);
    // Pages are scattered, so the hardware cannot prefetch the next block.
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
