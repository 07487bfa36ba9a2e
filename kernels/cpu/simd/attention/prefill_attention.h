#pragma once

// Attention for a tile of queries, one in each lane of two vectors. Both of its matmuls then
// multiply vectors by scalars, and the online softmax never crosses lanes.

#include "kernels/cpu/simd/attention/attention_io.h"

namespace spillway::SPILLWAY_TARGET {

// results[j] = results[j] * *keep + sum over i of numbers[j * kept_stride + i * summed_stride] *
// vectors[i], for each j below `count`. Both hold pairs of vectors. A null `keep` is zero.
inline void MixVectors(const float* numbers, size_t kept_stride, size_t summed_stride,
                       const float* vectors, int terms, const FloatsPair* keep, float* results,
                       int count) {
  constexpr size_t kAtOnce = kLanes == 16 ? 8 : 4;
  for (int first = 0; first < count; first += kAtOnce) {
    std::array<Floats, 2 * kAtOnce> sums;
    SPILLWAY_UNROLL
    for (size_t j = 0; j < 2 * kAtOnce; ++j) {
      sums[j] = keep == nullptr ? Floats{} : Load(results + j * kLanes) * (*keep)[j % 2];
    }
    for (size_t i = 0; i < static_cast<size_t>(terms); ++i) {
      const Floats low = Load(vectors + i * kPanelWidth);
      const Floats high = Load(vectors + i * kPanelWidth + kLanes);
      SPILLWAY_UNROLL
      for (size_t j = 0; j < kAtOnce; ++j) {
        const Floats number = Splat(numbers[j * kept_stride + i * summed_stride]);
        sums[2 * j] = MulAdd(low, number, sums[2 * j]);
        sums[2 * j + 1] = MulAdd(high, number, sums[2 * j + 1]);
      }
    }
    SPILLWAY_UNROLL
    for (size_t j = 0; j < 2 * kAtOnce; ++j) Store(sums[j], results + j * kLanes);
    numbers += kAtOnce * kept_stride;
    results += kAtOnce * kPanelWidth;
  }
}

class QueryTile {
 public:
  QueryTile(const AttentionTask& task, int first_query)
      : task_(task),
        group_(task.op.shape.heads / task.op.shape.kv_heads),
        dim_(task.op.shape.head_dim),
        padded_(PaddedHeadDim(task.op.shape)),
        first_query_(first_query),
        count_(std::min(kPanelWidth, task.sequence.rows * group_ - first_query)),
        queries_(task.scratch),
        mixed_(queries_ + padded_ * kPanelWidth),
        block_(mixed_ + padded_ * kPanelWidth) {
    // Spare lanes repeat the last query.
    for (int lane = 0; lane < kPanelWidth; ++lane) {
      const int source = std::min(lane, count_ - 1);
      const float* query = QueryOf(task.op, RowOf(source), HeadOf(source));
      for (int i = 0; i < dim_; ++i) queries_[i * kPanelWidth + lane] = query[i] * task.op.scale;
      last_seen_[lane] =
          task.sequence.length - task.sequence.rows + RowOf(source) - task.sequence.first_row;
      first_seen_[lane] =
          task.op.window == 0 ? 0 : std::max(0, last_seen_[lane] - task.op.window + 1);
    }
    std::memset(mixed_, 0, padded_ * kPanelWidth * sizeof(float));
  }

  void Attend() {
    const int end = last_seen_.back() + 1;
    for (int start = first_seen_.front(); start < end; start += kKeysPerBlock) {
      WidenCached(task_, task_.kv_head, {start, end}, block_);
      MixVectors(block_, padded_, 1, queries_, dim_, nullptr, scores_.data(), kKeysPerBlock);
      if (start < first_seen_.back() || start + kKeysPerBlock - 1 > last_seen_.front()) Mask(start);
      const FloatsPair keep = {UpdateSoftmax(0), UpdateSoftmax(1)};
      WidenCached(task_, task_.op.shape.kv_heads + task_.kv_head, {start, end}, block_);
      MixVectors(block_, 1, padded_, scores_.data(), kKeysPerBlock, &keep, mixed_, dim_);
    }
    for (int lane = 0; lane < count_; ++lane) {
      const float factor = 1 / totals_[lane / kLanes][lane % kLanes];
      for (int i = 0; i < dim_; ++i) block_[i] = mixed_[i * kPanelWidth + lane] * factor;
      StoreHead(task_.op, RowOf(lane), HeadOf(lane), block_);
    }
  }

 private:
  [[nodiscard]] int RowOf(int lane) const {
    return task_.sequence.first_row + (first_query_ + lane) / group_;
  }
  [[nodiscard]] int HeadOf(int lane) const {
    return task_.kv_head * group_ + (first_query_ + lane) % group_;
  }

  void Mask(int start) {
    for (size_t i = 0; i < scores_.size(); i += kLanes) {
      const int position = start + static_cast<int>(i / kPanelWidth);
      const Ints seen = (Load<Ints>(&first_seen_[i % kPanelWidth]) <= position) &
                        (Load<Ints>(&last_seen_[i % kPanelWidth]) >= position);
      Store(seen ? Load(&scores_[i]) : Splat(-kInfinity), &scores_[i]);
    }
  }

  // Turns half of the scores into weights, and returns the factor that rescales the earlier sums.
  Floats UpdateSoftmax(size_t half) {
    Floats highest = highest_[half];
    for (size_t i = half * kLanes; i < scores_.size(); i += kPanelWidth) {
      highest = Max(Load(&scores_[i]), highest);
    }
    const Floats keep = Exp(highest_[half] - highest);
    Floats total{};
    for (size_t i = half * kLanes; i < scores_.size(); i += kPanelWidth) {
      const Floats weight = WeightOf(Load(&scores_[i]) - highest);
      Store(weight, &scores_[i]);
      total += weight;
    }
    highest_[half] = highest;
    totals_[half] = MulAdd(totals_[half], keep, total);
    return keep;
  }

  FloatsPair highest_ = {Splat(kNoScore), Splat(kNoScore)};
  FloatsPair totals_{};
  std::array<float, size_t{kKeysPerBlock} * kPanelWidth> scores_;  // [key][lane]
  std::array<int32_t, kPanelWidth> first_seen_;
  std::array<int32_t, kPanelWidth> last_seen_;
  const AttentionTask& task_;
  int group_;
  int dim_;
  size_t padded_;
  int first_query_;
  int count_;
  float* queries_;  // [channel][lane]
  float* mixed_;    // [channel][lane]
  float* block_;    // [key][channel]
};

inline void AttendTile(const AttentionTask& task, int first_query) {
  QueryTile(task, first_query).Attend();
}

}  // namespace spillway::SPILLWAY_TARGET
