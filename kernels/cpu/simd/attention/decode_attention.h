#pragma once

// Attention for one row, which has too few queries to fill a vector, so channels lie in the lanes.
// Each block of the cache is read once for all the query heads that share it.

#include "kernels/cpu/simd/attention/attention_io.h"

namespace spillway::SPILLWAY_TARGET {

// Lane i is the query's dot product with key i.
inline Floats ScoreKeys(const float* query, const float* keys, size_t padded) {
  std::array<Floats, kLanes> sums{};
  for (size_t i = 0; i < padded; i += kLanes) {
    const Floats channels = Load(query + i);
    SPILLWAY_UNROLL
    for (size_t key = 0; key < kLanes; ++key) {
      sums[key] = MulAdd(channels, Load(keys + key * padded + i), sums[key]);
    }
  }
  // A tree of sums of neighbouring lanes, stored as a queue: step i consumes entries 2i and 2i + 1.
  SPILLWAY_UNROLL
  for (size_t step = 0; step < kLanes - 1; ++step) {
    const Floats low = sums[2 * step % kLanes];
    const Floats high = sums[(2 * step + 1) % kLanes];
    sums[step] = Evens(low, high) + Odds(low, high);
  }
  return sums[kLanes - 2];
}

// Scores `count` keys, and rescales the partial to the highest score so far.
inline void UpdateSoftmax(const float* query, const float* keys, int count, size_t padded,
                          float* partial, float* weights) {
  Floats highest_lanes = Splat(partial[padded]);
  for (int key = 0; key < kKeysPerBlock; key += kLanes) {
    const Floats scores = LaneNumbers(kLaneSequence) + key < count
                              ? ScoreKeys(query, keys + key * padded, padded)
                              : Splat(-kInfinity);
    Store(scores, weights + key);
    highest_lanes = Max(scores, highest_lanes);
  }
  const float highest = MaxOfLanes(highest_lanes);
  if (highest > partial[padded]) {
    const Floats keep = Exp(Splat(partial[padded] - highest));
    for (size_t i = 0; i < padded; i += kLanes) Store(Load(partial + i) * keep, partial + i);
    partial[padded] = highest;
    partial[padded + 1] *= keep[0];
  }
  Floats total{};
  for (int key = 0; key < kKeysPerBlock; key += kLanes) {
    const Floats weight = WeightOf(Load(weights + key) - highest);
    Store(weight, weights + key);
    total += weight;
  }
  partial[padded + 1] += SumOfLanes(total);
}

// Adds the weighted values to the partial, kVectors of channels at a time while that many are left.
template <size_t kVectors>
void MixValues(const float* weights, const float* values, size_t padded, size_t channel,
               float* partial) {
  for (; channel + kVectors * kLanes <= padded; channel += kVectors * kLanes) {
    // Odd and even keys have their own sums, to hide the latency of addition.
    std::array<Floats, 2 * kVectors> sums{};
    for (size_t pair = 0; pair < kKeysPerBlock; pair += 2) {
      SPILLWAY_UNROLL
      for (size_t i = 0; i < 2 * kVectors; ++i) {
        const size_t key = pair + i / kVectors;
        const float* value = values + key * padded + channel + i % kVectors * kLanes;
        sums[i] = MulAdd(Splat(weights[key]), Load(value), sums[i]);
      }
    }
    SPILLWAY_UNROLL
    for (size_t i = 0; i < kVectors; ++i) {
      float* target = partial + channel + i * kLanes;
      Store(Load(target) + sums[i] + sums[kVectors + i], target);
    }
  }
  if constexpr (kVectors > 1) MixValues<1>(weights, values, padded, channel, partial);
}

inline void AttendKeys(const AttentionTask& task, Interval keys, float* partials) {
  const HeadShape& shape = task.op.shape;
  const int group = shape.heads / shape.kv_heads;
  const size_t padded = PaddedHeadDim(shape);
  const size_t partial_size = PartialFloats(shape);
  float* block = task.scratch;
  float* queries = block + kKeysPerBlock * padded;
  float* weights = queries + group * padded;
  std::memset(partials, 0, group * partial_size * sizeof(float));
  for (int head = 0; head < group; ++head) {
    const float* query = QueryOf(task.op, task.sequence.first_row, task.kv_head * group + head);
    for (int i = 0; i < PaddedHeadDim(shape); i += kLanes) {
      Store(LoadUpTo(query + i, shape.head_dim - i) * task.op.scale, queries + head * padded + i);
    }
    partials[head * partial_size + padded] = kNoScore;
  }
  for (; keys.begin < keys.end; keys.begin += kKeysPerBlock) {
    WidenCached(task, task.kv_head, keys, block);
    for (size_t head = 0; head < static_cast<size_t>(group); ++head) {
      UpdateSoftmax(queries + head * padded, block, keys.end - keys.begin, padded,
                    partials + head * partial_size, weights + head * kKeysPerBlock);
    }
    WidenCached(task, shape.kv_heads + task.kv_head, keys, block);
    for (size_t head = 0; head < static_cast<size_t>(group); ++head) {
      MixValues<4>(weights + head * kKeysPerBlock, block, padded, 0,
                   partials + head * partial_size);
    }
  }
}

inline void MergePartials(const AttentionTask& task, const float* partials, int count) {
  const HeadShape& shape = task.op.shape;
  const int group = shape.heads / shape.kv_heads;
  const size_t padded = PaddedHeadDim(shape);
  const size_t list_size = group * PartialFloats(shape);
  float* merged = task.scratch;
  for (int head = 0; head < group; ++head, partials += PartialFloats(shape)) {
    float highest = kNoScore;
    for (int i = 0; i < count; ++i) highest = std::max(highest, partials[i * list_size + padded]);
    std::memset(merged, 0, padded * sizeof(float));
    float total = 0;
    for (int i = 0; i < count; ++i) {
      const float* partial = partials + i * list_size;
      const float factor = Exp(Splat(partial[padded] - highest))[0];
      total += factor * partial[padded + 1];
      for (size_t channel = 0; channel < padded; channel += kLanes) {
        Store(Load(merged + channel) + factor * Load(partial + channel), merged + channel);
      }
    }
    for (size_t i = 0; i < padded; i += kLanes) Store(Load(merged + i) / total, merged + i);
    StoreHead(task.op, task.sequence.first_row, task.kv_head * group + head, merged);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
