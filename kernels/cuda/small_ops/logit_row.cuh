#pragma once

// Block-wide searches over one row of logits, without sorting it.

#include <climits>

#include "kernels/cuda/primitives/block.cuh"

namespace spillway::cuda {

inline constexpr int kSampleThreads = 1024;

struct Candidate {
  float value = -INFINITY;
  int token = INT_MAX;

  __device__ bool Beats(const Candidate& other) const {
    return value > other.value || (value == other.value && token < other.token);
  }
  __device__ void Consider(const Candidate& other) {
    if (other.Beats(*this)) *this = other;
  }
};

__device__ inline Candidate WarpBest(Candidate best) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    best.Consider({__shfl_xor_sync(kAllLanes, best.value, distance),
                   __shfl_xor_sync(kAllLanes, best.token, distance)});
  }
  return best;
}

__device__ inline Candidate BlockBest(Candidate best) {
  __shared__ float values[kWarpSize];
  __shared__ int tokens[kWarpSize];
  best = WarpBest(best);
  __syncthreads();
  if (Lane() == 0) {
    values[Warp()] = best.value;
    tokens[Warp()] = best.token;
  }
  __syncthreads();
  return WarpBest({values[Lane()], tokens[Lane()]});
}

// Tokens are dealt to the threads four at a time. A thread owns at most kSampleThreads of them,
// so the whole block can look at one thread's tokens at once.
struct LogitRow {
  const float* logits;
  int size;

  template <typename Visit>
  __device__ void ForEachOwned(Visit visit) const {
    constexpr int kBatch = 6;  // loads in flight together
    constexpr int kStep = 4 * kSampleThreads;
    const auto load = [&](int token) { return *reinterpret_cast<const float4*>(logits + token); };
    int first = 4 * threadIdx.x;
    for (; first + (kBatch - 1) * kStep + 4 <= size; first += kBatch * kStep) {
      float4 loaded[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) loaded[i] = load(first + i * kStep);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float values[4] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
#pragma unroll
        for (int j = 0; j < 4; ++j) visit(first + i * kStep + j, values[j]);
      }
    }
#pragma unroll 1
    for (; first < size; first += kStep) {
      const float4 loaded = load(first);
      const float values[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (first + j < size) visit(first + j, values[j]);
      }
    }
  }

  __device__ static int OwnerOf(int token) { return token / 4 % kSampleThreads; }
  __device__ static int OwnedToken(int owner, int index) {
    return (index / 4 * kSampleThreads + owner) * 4 + index % 4;
  }
};

// Picks a thread in proportion to its weight. `fraction` says where in [0, 1) the pick falls, and
// becomes the place within the chosen thread's weight.
__device__ inline int PickThread(float weight, float& fraction) {
  __shared__ float shared_fraction;
  const float before = BlockInclusiveSum(weight) - weight;
  const float target = fraction * BlockSum(weight);
  // The last thread that starts at or before the target; rounding may leave only later ones.
  const auto index = static_cast<float>(threadIdx.x);
  const float rank = weight <= 0 ? -INFINITY : before <= target ? index : -1 - index;
  const int picked = BlockBest({rank, static_cast<int>(threadIdx.x)}).token;
  if (picked == static_cast<int>(threadIdx.x))
    shared_fraction = __saturatef((target - before) / weight);
  __syncthreads();
  fraction = shared_fraction;
  return picked;
}

inline constexpr int kDepthDigitBits = 11;
inline constexpr int kDepthLimit = 1 << (2 * kDepthDigitBits);

// A token's depth is its distance below the best logit, as an integer. This returns the least depth
// such that the tokens no deeper have `target` weight, or kDepthLimit - 1. It is a radix select
// over integer histograms, which makes it reproducible.
template <typename DepthOf, typename WeightOf>
__device__ int RadixSelectDepth(const LogitRow& row, uint32_t target, DepthOf depth_of,
                                WeightOf weight_of) {
  constexpr int kBins = 1 << kDepthDigitBits;
  static_assert(kBins == 2 * kSampleThreads);
  __shared__ uint32_t histogram[kBins];
  __shared__ int found_digit;
  __shared__ uint32_t weight_above;
  int prefix = 0;
  for (int shift = kDepthDigitBits; shift >= 0; shift -= kDepthDigitBits) {
    __syncthreads();
    histogram[2 * threadIdx.x] = histogram[2 * threadIdx.x + 1] = 0;
    if (threadIdx.x == 0) found_digit = -1;
    __syncthreads();
    row.ForEachOwned([&](int, float logit) {
      const int digits = depth_of(logit) >> shift;
      if (digits >> kDepthDigitBits != prefix) return;
      if (const uint32_t weight = weight_of(logit)) atomicAdd(&histogram[digits % kBins], weight);
    });
    __syncthreads();
    const uint32_t first = histogram[2 * threadIdx.x];
    const uint32_t both = first + histogram[2 * threadIdx.x + 1];
    const uint32_t before = BlockInclusiveSum(both) - both;
    if (before < target && target <= before + both) {
      const bool second = before + first < target;
      found_digit = 2 * threadIdx.x + second;
      weight_above = before + (second ? first : 0);
    }
    __syncthreads();
    if (found_digit < 0) return kDepthLimit - 1;
    prefix = prefix << kDepthDigitBits | found_digit;
    target -= weight_above;
  }
  return prefix;
}

}  // namespace spillway::cuda
