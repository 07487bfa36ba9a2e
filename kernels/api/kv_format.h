#pragma once

// How a page of the KV cache holds keys and values.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace spillway {

inline constexpr int kPageTokens = 16;

// One head's keys, or its values, are a block of a page:
//   kF16:  float16 [kPageTokens][head_dim]
//   kInt8: int8 codes [kPageTokens][head_dim], then float16 scales [kPageTokens][KvGroups].
//          A channel is its code times the scale of its group.
enum class KvFormat : uint8_t { kF16, kInt8 };

inline constexpr int kKvGroupChannels = 32;  // a head's last group may be short
inline constexpr float kMaxKvCode = 127;

constexpr int KvGroups(int head_dim) {
  return (head_dim + kKvGroupChannels - 1) / kKvGroupChannels;
}

// The result is a multiple of 16.
constexpr int KvBlockBytes(KvFormat format, int head_dim) {
  return kPageTokens *
         (format == KvFormat::kF16 ? 2 * head_dim : head_dim + 2 * KvGroups(head_dim));
}

// Where a slot's first scale lies in a kInt8 block, in bytes.
constexpr int KvScalesOffset(int head_dim, int slot) {
  return kPageTokens * head_dim + 2 * slot * KvGroups(head_dim);
}

// The scale of a group whose largest magnitude is given. NaN stays NaN. It is rounded up to four
// significant bits, so that its product with any code is exactly a finite float16: tensor cores
// then see the same numbers as every other kernel.
constexpr float KvScale(float largest) {
  constexpr uint32_t kDroppedBits = (1U << 20) - 1;
  const float scale = std::clamp(largest * (1 / kMaxKvCode), 0x1p-21F, 512.0F);
  if (!(scale > 0)) return scale;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(scale) + kDroppedBits) & ~kDroppedBits);
}

// One layer's keys and values. Within a page they are blocks [key, value][kv head]. A slot is one
// token of a block. Unwritten slots may hold any bits, NaN included, and must not reach a result.
struct KvLayer {
  std::byte* base = nullptr;  // this layer's part of page 0
  size_t page_bytes = 0;      // from one page to the next
  KvFormat format = KvFormat::kF16;
};

// These access one token of a block in host memory. Both formats saturate, and keep NaN.
void WriteKvSlot(KvFormat format, const float* channels, int head_dim, std::byte* block, int slot);
void ReadKvSlot(KvFormat format, const std::byte* block, int slot, int head_dim, float* channels);

}  // namespace spillway
