#pragma once

// Does a RopeKvOp's work for one new token, inside the decode attention block of that token. The
// vectors are the key, the value, then the block's queries. A thread takes eight channels of one,
// and the eight that they rotate with.

#include "kernels/cuda/attention/split_kv.cuh"

namespace spillway::cuda {

template <int kDim>
class FusedRope {
 public:
  // Needs nothing from earlier kernels.
  __device__ FusedRope(const RopeKvOp& rope, const DecodeWork& work)
      : rope_(rope), work_(work), piece_(threadIdx.x % kVectorThreads) {
    const int position = work.sequence.length - 1;
    cached_ =
        PageKeys(rope.cache, rope.shape, rope.row_pages[work.sequence.first_row], work.kv_head) +
        position % kPageTokens * kDim;
    if (threadIdx.x < kDim / 2) {
      float2 rotation;
      sincosf(static_cast<float>(position) * rope.frequencies[threadIdx.x], &rotation.y,
              &rotation.x);
      Rotations()[threadIdx.x] = {rotation.x * rope.rotary_scale, rotation.y * rope.rotary_scale};
    }
    Prepare(threadIdx.x / kVectorThreads);
    __syncthreads();
  }

  // Fills the tile of queries, and `key_and_value`. The sequence's last split also writes the key
  // and value to the cache.
  __device__ void Write(float scale, std::byte* query_tile, uint4* key_and_value) {
#pragma unroll 1
    for (int first = kRoundVectors;; first += kRoundVectors) {
      float values[kChannels];
      LoadChannels(source_, values);
      NormaliseAndRotate(vector_ >= kFirstQuery ? scale * kLog2OfE : 1, values);
#pragma unroll
      for (int half = 0; half < 2 && vector_ < work_.heads + kFirstQuery; ++half) {
        const uint4 packed = PackEight(DType::kF16, values + 8 * half);
        const int piece = piece_ + half * kVectorThreads;
        if (vector_ >= kFirstQuery) {
          *reinterpret_cast<uint4*>(query_tile +
                                    SwizzledOffset<kDim>(vector_ - kFirstQuery, piece)) = packed;
          continue;
        }
        key_and_value[vector_ * kDim / 8 + piece] = packed;
        if (work_.split.index == work_.split.count - 1)
          reinterpret_cast<uint4*>(cached_ + vector_ * ValueOffset(rope_.shape))[piece] = packed;
      }
      if (first >= work_.heads + kFirstQuery) return;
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

  __device__ static float2* Rotations() {
    __shared__ __align__(16) float2 rotations[kDim / 2];
    return rotations;
  }

  // Threads past the last vector repeat it, and store nothing.
  __device__ void Prepare(int vector) {
    const HeadShape& shape = rope_.shape;
    const int head = vector >= kFirstQuery
                         ? work_.first_head + min(vector - kFirstQuery, work_.heads - 1)
                         : shape.heads + vector * shape.kv_heads + work_.kv_head;
    vector_ = vector;
    source_ = rope_.qkv + HeadOffset(shape, work_.sequence.first_row, head);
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
      const float2 rotation = Rotations()[8 * piece_ + i];
      const float first = values[i] * factor * weights_[i];
      const float second = values[8 + i] * factor * weights_[8 + i];
      values[i] = first * rotation.x - second * rotation.y;
      values[8 + i] = second * rotation.x + first * rotation.y;
    }
  }

  const RopeKvOp& rope_;
  const DecodeWork& work_;
  int piece_;
  __half* cached_;
  int vector_;
  const float* source_;
  bool normalises_;
  float weights_[kChannels];
};

}  // namespace spillway::cuda
