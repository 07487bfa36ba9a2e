#pragma once

// Cooperation between threads. Every thread of the warp or block must make the call.

#include <cstdint>

namespace spillway::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;

__device__ inline int Lane() { return static_cast<int>(threadIdx.x) % kWarpSize; }
__device__ inline int Warp() { return static_cast<int>(threadIdx.x) / kWarpSize; }
__device__ inline int WarpCount() { return static_cast<int>(blockDim.x) / kWarpSize; }

template <typename T>
__device__ T WarpSum(T value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

template <typename T>
__device__ T WarpMax(T value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value = max(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

#if __CUDA_ARCH__ >= 800
__device__ inline uint32_t WarpMax(uint32_t value) { return __reduce_max_sync(kAllLanes, value); }
#endif

template <typename T>
__device__ T WarpInclusiveSum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (Lane() >= distance) value += earlier;
  }
  return value;
}

template <typename T>
__device__ T BlockSum(T value) {
  __shared__ T warp_sums[kWarpSize];
  value = WarpSum(value);
  __syncthreads();
  if (Lane() == 0) warp_sums[Warp()] = value;
  __syncthreads();
  return WarpSum(Lane() < WarpCount() ? warp_sums[Lane()] : T{});
}

// The sum over this thread and those before it.
template <typename T>
__device__ T BlockInclusiveSum(T value) {
  __shared__ T warp_sums[kWarpSize];
  value = WarpInclusiveSum(value);
  __syncthreads();
  if (Lane() == kWarpSize - 1) warp_sums[Warp()] = value;
  __syncthreads();
  return value + WarpSum(Lane() < Warp() ? warp_sums[Lane()] : T{});
}

// True in the last of `expected` blocks to get here, which may then read what all of them wrote.
// Letting that one block add the partial sums in a fixed order keeps results reproducible.
__device__ inline bool IsLastToArrive(uint32_t* counter, int expected) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    const uint32_t others = expected - 1;
#if __CUDA_ARCH__ >= 700
    uint32_t earlier = 0;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(counter), "r"(others)
                 : "memory");
    last = earlier == others;
#else
    __threadfence();
    last = atomicInc(counter, others) == others;
    __threadfence();
#endif
  }
  return __syncthreads_or(last) != 0;
}

}  // namespace spillway::cuda
