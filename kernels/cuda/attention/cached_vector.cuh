#pragma once

// One token's key or value in the cache, for the kernels that read it straight into floats.

#include "kernels/cuda/attention/addresses.cuh"
#include "kernels/cuda/attention/kv_codes.cuh"

namespace spillway::cuda {

template <typename T>
__device__ const T* PointerOfLane(const T* pointer, int lane) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const T*>(
      __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(pointer), lane));
}

// Four and Eight load that many channels as float16. They need a head size that is a multiple of 8.
template <KvFormat kFormat>
struct CachedVector;

template <>
struct CachedVector<KvFormat::kF16> {
  const __half* halves;

  __device__ static CachedVector Key(const AttentionOp& op, int page, int kv_head, int slot) {
    return {PageKeys(op.cache, op.shape, page, kv_head) + slot * op.shape.head_dim};
  }
  __device__ CachedVector Value(const HeadShape& shape) const {
    return {halves + ValueOffset(shape)};
  }
  __device__ CachedVector OfLane(int lane) const { return {PointerOfLane(halves, lane)}; }

  __device__ float One(int channel) const { return __half2float(halves[channel]); }
  __device__ uint2 Four(int channel) const {
    return __ldca(reinterpret_cast<const uint2*>(halves + channel));
  }
  __device__ uint4 Eight(int channel) const {
    return *reinterpret_cast<const uint4*>(halves + channel);
  }
};

template <>
struct CachedVector<KvFormat::kInt8> {
  const int8_t* codes;
  const __half* scales;

  __device__ static CachedVector Key(const AttentionOp& op, int page, int kv_head, int slot) {
    const std::byte* block = Int8Block(op.cache, op.shape, page, kv_head);
    return {reinterpret_cast<const int8_t*>(block) + slot * op.shape.head_dim,
            reinterpret_cast<const __half*>(block + KvScalesOffset(op.shape.head_dim, slot))};
  }
  __device__ CachedVector Value(const HeadShape& shape) const {
    const int bytes = shape.kv_heads * KvBlockBytes(KvFormat::kInt8, shape.head_dim);
    return {codes + bytes, scales + bytes / 2};
  }
  __device__ CachedVector OfLane(int lane) const {
    return {PointerOfLane(codes, lane), PointerOfLane(scales, lane)};
  }

  __device__ float One(int channel) const {
    return static_cast<float>(codes[channel]) * __half2float(scales[channel / kKvGroupChannels]);
  }
  __device__ uint2 Four(int channel) const {
    return WidenCodes(*reinterpret_cast<const uint32_t*>(codes + channel),
                      scales[channel / kKvGroupChannels]);
  }
  __device__ uint4 Eight(int channel) const {
    return WidenCodes(*reinterpret_cast<const uint2*>(codes + channel),
                      scales[channel / kKvGroupChannels]);
  }
};

}  // namespace spillway::cuda
