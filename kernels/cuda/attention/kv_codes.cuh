#pragma once

// Quantizing into, and dequantizing from, the 8-bit KV cache (KvFormat::kInt8).

#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/numbers.cuh"

namespace spillway::cuda {

static_assert(kKvGroupChannels == kWarpSize);

// Value heads follow key heads in a page.
__device__ inline std::byte* Int8Block(const KvLayer& cache, const HeadShape& shape, int page,
                                       int cached_head) {
  return cache.base + page * cache.page_bytes +
         cached_head * KvBlockBytes(KvFormat::kInt8, shape.head_dim);
}

// One lane's channel of a group that its whole warp quantizes together. Lanes beyond the head give
// zero.
class Int8Channel {
 public:
  __device__ explicit Int8Channel(float value) {
    scale_ = KvScale(__uint_as_float(WarpMax(__float_as_uint(value) & 0x7FFFFFFFU)));
    code_ = rintf(fminf(fmaxf(value / scale_, -kMaxKvCode), kMaxKvCode));
  }

  __device__ void Store(std::byte* block, int dim, int slot, int channel) const {
    reinterpret_cast<int8_t*>(block)[slot * dim + channel] = static_cast<int8_t>(code_);
    if (channel % kKvGroupChannels != 0) return;
    reinterpret_cast<__half*>(block + KvScalesOffset(dim, slot))[channel / kKvGroupChannels] =
        __float2half_rn(scale_);
  }

 private:
  float scale_;
  float code_;
};

// Four codes as float16, with no rounding.
__device__ inline uint2 WidenCodes(uint32_t codes, __half scale) {
  // Below the high byte 0x64, a byte b reads as 1024 + b, and here b is the code plus 128.
  constexpr uint32_t kHighBytes = 0x64646464U;
  const uint32_t bytes = codes ^ 0x80808080U;
  const auto widen = [&](uint32_t selector) {
    const auto shifted = BitCast<__half2>(__byte_perm(bytes, kHighBytes, selector));
    return BitCast<uint32_t>(
        __hmul2(__hsub2(shifted, __float2half2_rn(1152.0F)), __half2half2(scale)));
  };
  return {widen(0x4140), widen(0x4342)};
}

// The same for eight.
__device__ inline uint4 WidenCodes(uint2 codes, __half scale) {
  const uint2 low = WidenCodes(codes.x, scale);
  const uint2 high = WidenCodes(codes.y, scale);
  return {low.x, low.y, high.x, high.y};
}

}  // namespace spillway::cuda
