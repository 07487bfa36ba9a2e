#pragma once

// Dequantizes one head's keys or values in a page of the 8-bit KV cache (a block) into the float16
// tile that FetchPage would fill.

#include "kernels/cuda/attention/flash_tile.cuh"
#include "kernels/cuda/attention/kv_codes.cuh"

namespace spillway::cuda {

// One warp starts to copy a whole block, unwritten slots too, to shared memory.
template <int kDim>
__device__ void StageCodes(std::byte* stage, const std::byte* block) {
  constexpr int kBytes = KvBlockBytes(KvFormat::kInt8, kDim);
#pragma unroll
  for (int first = 0; first < kBytes; first += kWarpSize * 16) {
    const int offset = first + Lane() * 16;
    if (offset < kBytes) CopyAsync(SharedAddress(stage + offset), block + offset);
  }
}

// A block in one warp's registers. Lane l holds the runs of 16 codes l, l + 32 and so on.
template <int kDim>
class Int8Page {
 public:
  // Slots from `tokens` on become 0. The loads bypass L1, which may hold stale lines of the KV
  // cache.
  __device__ void Load(const std::byte* block, int tokens) {
    Read(block, tokens, [](const auto* source) { return __ldcg(source); });
  }
  __device__ void LoadStaged(const std::byte* stage, int tokens) {
    Read(stage, tokens, [](const auto* source) { return *source; });
  }

  __device__ void Widen(std::byte* tile) const {
#pragma unroll
    for (int i = 0; i < kLaneRuns; ++i) {
      const int row = RunOf(i) / kRowRuns;
      const int piece = 2 * (RunOf(i) % kRowRuns);
      const __half scale = __ushort_as_half(scales_[i]);
      *reinterpret_cast<uint4*>(tile + SwizzledOffset<kDim>(row, piece)) =
          WidenCodes(uint2{codes_[i].x, codes_[i].y}, scale);
      *reinterpret_cast<uint4*>(tile + SwizzledOffset<kDim>(row, piece + 1)) =
          WidenCodes(uint2{codes_[i].z, codes_[i].w}, scale);
    }
  }

 private:
  static constexpr int kRowRuns = kDim / 16;
  static constexpr int kLaneRuns = kPageTokens * kRowRuns / kWarpSize;
  static constexpr int kGroupRuns = kKvGroupChannels / 16;
  static_assert(kDim % kKvGroupChannels == 0);

  __device__ static int RunOf(int i) { return i * kWarpSize + Lane(); }

  template <typename Reader>
  __device__ void Read(const std::byte* block, int tokens, Reader read) {
    const auto* codes = reinterpret_cast<const uint4*>(block);
    const auto* scales = reinterpret_cast<const uint16_t*>(block + KvScalesOffset(kDim, 0));
#pragma unroll
    for (int i = 0; i < kLaneRuns; ++i) {
      const bool written = RunOf(i) / kRowRuns < tokens;
      codes_[i] = written ? read(codes + RunOf(i)) : uint4{};
      scales_[i] = written ? read(scales + RunOf(i) / kGroupRuns) : uint16_t{0};
    }
  }

  uint4 codes_[kLaneRuns] = {};
  uint16_t scales_[kLaneRuns] = {};
};

}  // namespace spillway::cuda
