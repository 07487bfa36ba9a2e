#pragma once

// Flash attention's inner step on tensor cores, shared by prefill and decode.

#include "kernels/cuda/attention/addresses.cuh"
#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/tensor_core.cuh"

namespace spillway::cuda {

// Below any score, yet finite, so that a row with no visible key yields weights of 0 and not NaN.
inline constexpr float kNoScore = -1e30F;
inline constexpr float kLog2OfE = 1.4426950409F;

// A tile's rows are made of 16-byte pieces, which are swizzled so that eight rows of a column use
// every bank.
template <int kDim>
__device__ int SwizzledOffset(int row, int piece) {
  return row * kDim * 2 + (piece ^ (row % 8)) * 16;
}

__device__ inline float Exp2(float exponent) {
  float result = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}

// Eight channels of a query, scaled by log2(e) too, so that the softmax can use exp2.
__device__ inline uint4 LoadQueryPiece(const float* channels, float scale) {
  const float factor = scale * kLog2OfE;
  const float4 low = reinterpret_cast<const float4*>(channels)[0];
  const float4 high = reinterpret_cast<const float4*>(channels)[1];
  const auto pack = [&](float a, float b) { return PackPair(DType::kF16, a * factor, b * factor); };
  return {pack(low.x, low.y), pack(low.z, low.w), pack(high.x, high.y), pack(high.z, high.w)};
}

// One warp starts to copy a page's keys or values into a tile. Slots from `tokens` on become 0.
template <int kDim, bool kSm75 = false>
__device__ void FetchPage(uint32_t tile, const __half* source, int tokens) {
  constexpr int kRowPieces = kDim / 8;
  constexpr int kLanePieces = kPageTokens * kRowPieces / kWarpSize;
  const auto row_of = [](int i) { return (i * kWarpSize + Lane()) / kRowPieces; };
  const auto* pieces = reinterpret_cast<const uint4*>(source) + Lane();
  uint4 loaded[kLanePieces];
  if constexpr (kSm75) {
#pragma unroll
    for (int i = 0; i < kLanePieces; ++i)
      loaded[i] = row_of(i) < tokens ? __ldcg(pieces + i * kWarpSize) : uint4{};
  }
#pragma unroll
  for (int i = 0; i < kLanePieces; ++i) {
    const uint32_t target = tile + SwizzledOffset<kDim>(row_of(i), Lane() % kRowPieces);
    if constexpr (kSm75) {
      *static_cast<uint4*>(__cvta_shared_to_generic(target)) = loaded[i];
    } else {
      CopyAsyncOrZero(target, pieces + i * kWarpSize, row_of(i) < tokens);
    }
  }
}

// One warp's online softmax for 16 * kTiles query rows, fed kKeys keys at a time. A lane holds rows
// 16 * tile + 8 * half + lane / 4.
template <int kDim, int kTiles, int kKeys, bool kSm75 = false>
struct FlashState {
  float scores[kTiles][kKeys / 8][4];
  float outputs[kTiles][kDim / 8][4] = {};
  float highest[kTiles][2];
  float weight_sums[kTiles][2] = {};  // this lane's partial sums

  __device__ FlashState() {
#pragma unroll
    for (auto& tile : highest) tile[0] = tile[1] = kNoScore;
  }

  __device__ static void Multiply(float (&sums)[4], const uint32_t (&left)[4], uint32_t low,
                                  uint32_t high) {
    if constexpr (kSm75) {
      MmaSm75(sums, left, low, high);
    } else {
      Mma<DType::kF16>(sums, left, low, high);
    }
  }

  __device__ void Score(uint32_t query_tile, uint32_t key_tile) {
#pragma unroll
    for (int i = 0; i < kTiles * kKeys / 2; ++i)
      scores[i / (kKeys / 2)][i / 4 % (kKeys / 8)][i % 4] = 0;
#pragma unroll
    for (int piece = 0; piece < kDim / 8; piece += 2) {
      uint32_t queries[kTiles][4];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        LoadMatrices(queries[tile], query_tile + tile * 16 * kDim * 2 +
                                        SwizzledOffset<kDim>(Lane() % 16, piece + Lane() / 16));
      }
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t keys[4];
        LoadMatrices(
            keys, key_tile + key * kDim * 2 +
                      SwizzledOffset<kDim>(Lane() / 16 * 8 + Lane() % 8, piece + Lane() / 8 % 2));
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          Multiply(scores[tile][key / 8], queries[tile], keys[0], keys[1]);
          Multiply(scores[tile][key / 8 + 1], queries[tile], keys[2], keys[3]);
        }
      }
    }
  }

  // Hides from one row the keys outside `first` to `last`, counted from the tile's start.
  __device__ void Mask(int tile, int half, int first, int last) {
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      const int key = i / 2 * 8 + Lane() % 4 * 2 + i % 2;
      if (key < first || key > last) scores[tile][i / 2][half * 2 + i % 2] = -INFINITY;
    }
  }

  // Turns scores into weights, rescaling what came before to the new highest score.
  __device__ void UpdateSoftmax() {
#pragma unroll
    for (int row = 0; row < kTiles * 2; ++row) {
      const int tile = row / 2;
      const int half = row % 2;
      float top = highest[tile][half];
#pragma unroll
      for (const auto& block : scores[tile])
        top = fmaxf(top, fmaxf(block[2 * half], block[2 * half + 1]));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      const float rescale = Exp2(highest[tile][half] - top);
      highest[tile][half] = top;
      weight_sums[tile][half] *= rescale;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        float& score = scores[tile][i / 2][half * 2 + i % 2];
        score = Exp2(score - top);
        weight_sums[tile][half] += score;
      }
#pragma unroll
      for (int i = 0; i < kDim / 4; ++i) outputs[tile][i / 2][half * 2 + i % 2] *= rescale;
    }
  }

  __device__ void AddValues(uint32_t value_tile) {
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      uint32_t weights[kTiles][4];
#pragma unroll
      for (int i = 0; i < kTiles * 4; ++i) {
        const float* pair = &scores[i / 4][key / 8 + i / 2 % 2][i % 2 * 2];
        weights[i / 4][i % 4] = BitCast<uint32_t>(__floats2half2_rn(pair[0], pair[1]));
      }
#pragma unroll
      for (int piece = 0; piece < kDim / 8; piece += 2) {
        uint32_t values[4];
        LoadMatricesTransposed(values, value_tile + key * kDim * 2 +
                                           SwizzledOffset<kDim>(Lane() % 16, piece + Lane() / 16));
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          Multiply(outputs[tile][piece], weights[tile], values[0], values[1]);
          Multiply(outputs[tile][piece + 1], weights[tile], values[2], values[3]);
        }
      }
    }
  }

  __device__ float RowWeight(int tile, int half) const {
    float sum = weight_sums[tile][half];
    sum += __shfl_xor_sync(kAllLanes, sum, 1);
    return sum + __shfl_xor_sync(kAllLanes, sum, 2);
  }
};

}  // namespace spillway::cuda
