#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "kernels/api/ops.h"

namespace spillway::cuda {

// Comparisons, unlike fminf, let NaN through to the sampler, which fails the request.
__device__ inline float ClampToHalf(float value) {
  return fabsf(value) > kMaxHalf ? copysignf(kMaxHalf, value) : value;
}

template <typename To, typename From>
__device__ To BitCast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return *reinterpret_cast<To*>(&value);
}

// Two 16-bit values in one word, `low` first in memory.
__device__ inline uint32_t PackPair(DType dtype, float low, float high) {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12020
  if (dtype == DType::kF16) {
    uint32_t pair = 0;
    asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
  }
#endif
  return dtype == DType::kF16
             ? BitCast<uint32_t>(__floats2half2_rn(ClampToHalf(low), ClampToHalf(high)))
             : BitCast<uint32_t>(__floats2bfloat162_rn(low, high));
}

__device__ inline uint4 PackEight(DType dtype, const float* values) {
  return {PackPair(dtype, values[0], values[1]), PackPair(dtype, values[2], values[3]),
          PackPair(dtype, values[4], values[5]), PackPair(dtype, values[6], values[7])};
}

__device__ inline float Widen(DType dtype, uint32_t bits) {
  return dtype == DType::kF16 ? __half2float(__ushort_as_half(static_cast<uint16_t>(bits)))
                              : __uint_as_float(bits << 16);
}

// The two values of a word.
__device__ inline float2 WidenPair(DType dtype, uint32_t word) {
  if (dtype == DType::kF16) return __half22float2(BitCast<__half2>(word));
  return {__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000U)};
}

__device__ inline float LoadValue(const void* data, DType dtype, size_t index) {
  return dtype == DType::kF32 ? static_cast<const float*>(data)[index]
                              : Widen(dtype, static_cast<const uint16_t*>(data)[index]);
}

// Prefetches 32 bytes into the L2 cache.
__device__ inline void Prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ inline size_t IndexOf(const Rows& rows, int row, int column) {
  return static_cast<size_t>(row) * rows.stride + column;
}

__device__ inline void StoreValue(const Rows& rows, int row, int column, float value) {
  const size_t index = IndexOf(rows, row, column);
  if (rows.dtype == DType::kF32) {
    static_cast<float*>(rows.data)[index] = value;
  } else {
    static_cast<uint16_t*>(rows.data)[index] =
        static_cast<uint16_t>(PackPair(rows.dtype, value, 0));
  }
}

// Two neighbouring values, in one store where they are 16-bit and aligned.
__device__ inline void StorePair(const Rows& rows, int row, int column, float first, float second) {
  uint16_t* target = static_cast<uint16_t*>(rows.data) + IndexOf(rows, row, column);
  if (rows.dtype != DType::kF32 && reinterpret_cast<uintptr_t>(target) % 4 == 0) {
    *reinterpret_cast<uint32_t*>(target) = PackPair(rows.dtype, first, second);
  } else {
    StoreValue(rows, row, column, first);
    StoreValue(rows, row, column + 1, second);
  }
}

__device__ inline float Sigmoid(float value) { return __fdividef(1.0F, 1.0F + __expf(-value)); }

__device__ inline float Activate(Activation activation, float value) {
  if (activation == Activation::kNone) return value;
  if (activation == Activation::kRelu) return value < 0 ? 0.0F : value;
  if (activation == Activation::kGelu) return 0.5F * value * (1.0F + erff(value * 0.7071067812F));
  // For kGeluTanh: (1 + tanh(x)) / 2 is the sigmoid of 2x.
  return value * Sigmoid(activation == Activation::kSilu
                             ? value
                             : 1.5957691216F * (value + 0.044715F * value * value * value));
}

// sum += weight * values
__device__ inline void AddScaled(float4& sum, float4 values, float weight = 1.0F) {
  sum.x += weight * values.x;
  sum.y += weight * values.y;
  sum.z += weight * values.z;
  sum.w += weight * values.w;
}

}  // namespace spillway::cuda
