#pragma once

// A RopeKvOp's work on one decoding row, done by the block that attends for it. The vectors are the
// key, the value, then the block's queries. A thread takes eight channels of one, and their
// partners.

#include "kernels/cuda/attention/parts.cuh"

namespace spillway::cuda {

template <int kDim>
class NewToken {
 public:
  // Needs nothing from earlier kernels.
  __device__ NewToken(const RopeKvOp& rope, const DecodeShare& share)
      : rope_(rope), share_(share), piece_(threadIdx.x % kVectorThreads) {
    const int position = share.sequence.length - 1;
    cached_ =
        PageKeys(rope.cache, rope.shape, rope.row_pages[share.sequence.first_row], share.kv_head) +
        position % kPageTokens * kDim;
    if (threadIdx.x < kDim / 2) {
      float2 turn;
      sincosf(static_cast<float>(position) * rope.frequencies[threadIdx.x], &turn.y, &turn.x);
      Turns()[threadIdx.x] = {turn.x * rope.rotary_scale, turn.y * rope.rotary_scale};
    }
    Prepare(threadIdx.x / kVectorThreads);
    __syncthreads();
  }

  // Fills the tile of queries, and `key_and_value`. The sequence's last part also caches those two.
  __device__ void Write(float scale, std::byte* query_tile, uint4* key_and_value) {
#pragma unroll 1
    for (int first = kRoundVectors;; first += kRoundVectors) {
      float values[kChannels];
      LoadChannels(source_, values);
      NormaliseAndRotate(vector_ >= kFirstQuery ? scale * kLog2OfE : 1, values);
#pragma unroll
      for (int half = 0; half < 2 && vector_ < share_.heads + kFirstQuery; ++half) {
        const uint4 packed = PackEight(DType::kF16, values + 8 * half);
        const int piece = piece_ + half * kVectorThreads;
        if (vector_ >= kFirstQuery) {
          *reinterpret_cast<uint4*>(query_tile + PieceOffset<kDim>(vector_ - kFirstQuery, piece)) =
              packed;
          continue;
        }
        key_and_value[vector_ * kDim / 8 + piece] = packed;
        if (share_.part.index == share_.part.count - 1)
          reinterpret_cast<uint4*>(cached_ + vector_ * ValueOffset(rope_.shape))[piece] = packed;
      }
      if (first >= share_.heads + kFirstQuery) return;
      Prepare(vector_ + kRoundVectors);
    }
  }

 private:
  static constexpr int kChannels = 16;
  static constexpr int kVectorThreads = kDim / kChannels;
  static constexpr int kRoundVectors = kWarps * kWarpSize / kVectorThreads;
  static constexpr int kKey = 0;
  static constexpr int kValue = 1;
  static constexpr int kFirstQuery = 2;

  __device__ static float2* Turns() {
    __shared__ __align__(16) float2 turns[kDim / 2];
    return turns;
  }

  // Threads past the last vector repeat it, and store nothing.
  __device__ void Prepare(int vector) {
    const HeadShape& shape = rope_.shape;
    const int head = vector >= kFirstQuery
                         ? share_.first_head + min(vector - kFirstQuery, share_.heads - 1)
                         : shape.heads + vector * shape.kv_heads + share_.kv_head;
    vector_ = vector;
    source_ = rope_.qkv + HeadOffset(shape, share_.sequence.first_row, head);
    const float* norm = vector == kValue ? nullptr
                        : vector == kKey ? rope_.key_norm
                                         : rope_.query_norm;
    normalises_ = norm != nullptr;
#pragma unroll
    for (float& weight : weights_) weight = 1;
    if (normalises_) LoadChannels(norm, weights_);
  }

  __device__ void LoadChannels(const float* vector, float (&values)[kChannels]) const {
#pragma unroll
    for (int i = 0; i < kChannels; i += 4) {
      const float4 loaded =
          *reinterpret_cast<const float4*>(vector + i / 8 * kDim / 2 + 8 * piece_ + i % 8);
      values[i] = loaded.x, values[i + 1] = loaded.y, values[i + 2] = loaded.z,
      values[i + 3] = loaded.w;
    }
  }

  __device__ void NormaliseAndRotate(float factor, float (&values)[kChannels]) const {
    float squares = 0;
#pragma unroll
    for (const float value : values) squares += value * value;
#pragma unroll
    for (int distance = kVectorThreads / 2; distance > 0; distance /= 2)
      squares += __shfl_xor_sync(kAllLanes, squares, distance);
    if (vector_ == kValue) return;
    if (normalises_) factor *= rsqrtf(squares / kDim + rope_.norm_epsilon);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float2 turn = Turns()[8 * piece_ + i];
      const float first = values[i] * factor * weights_[i];
      const float second = values[8 + i] * factor * weights_[8 + i];
      values[i] = first * turn.x - second * turn.y;
      values[8 + i] = second * turn.x + first * turn.y;
    }
  }

  const RopeKvOp& rope_;
  const DecodeShare& share_;
  int piece_;
  __half* cached_;
  int vector_;
  const float* source_;
  bool normalises_;
  float weights_[kChannels];
};

}  // namespace spillway::cuda
