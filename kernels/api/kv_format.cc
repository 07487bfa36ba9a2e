#include "kernels/api/kv_format.h"

#include <cmath>

#include "kernels/api/dtype.h"

namespace spillway {
namespace {

// Adding and subtracting it rounds to the nearest even whole number, without a library call.
constexpr float kRounder = 0x1.8p23F;

// Magnitudes sort like their bits, and NaN above them all.
float LargestMagnitude(const float* values, int count) {
  uint32_t bits = 0;
  for (int i = 0; i < count; ++i)
    bits = std::max(bits, std::bit_cast<uint32_t>(std::abs(values[i])));
  return std::bit_cast<float>(bits);
}

int8_t CodeOf(float steps) {
  // With the arguments in this order, NaN is clamped too.
  const float bounded = std::min(kMaxKvCode, std::max(-kMaxKvCode, steps));
  return static_cast<int8_t>(bounded + kRounder - kRounder);
}

}  // namespace

void WriteKvSlot(KvFormat format, const float* channels, int head_dim, std::byte* block, int slot) {
  if (format == KvFormat::kF16) {
    FromFloats(channels, head_dim, DType::kF16, block + SizeOf(DType::kF16) * slot * head_dim);
    return;
  }
  int8_t* codes = reinterpret_cast<int8_t*>(block) + static_cast<ptrdiff_t>(slot) * head_dim;
  auto* scales = reinterpret_cast<uint16_t*>(block + KvScalesOffset(head_dim, slot));
  for (int first = 0; first < head_dim; first += kKvGroupChannels) {
    const int end = std::min(first + kKvGroupChannels, head_dim);
    const float scale = KvScale(LargestMagnitude(channels + first, end - first));
    scales[first / kKvGroupChannels] = FloatToHalf(scale);
    for (int i = first; i < end; ++i) codes[i] = CodeOf(channels[i] / scale);
  }
}

void ReadKvSlot(KvFormat format, const std::byte* block, int slot, int head_dim, float* channels) {
  if (format == KvFormat::kF16) {
    ToFloats(DType::kF16, block + SizeOf(DType::kF16) * slot * head_dim, head_dim, channels);
    return;
  }
  const int8_t* codes =
      reinterpret_cast<const int8_t*>(block) + static_cast<ptrdiff_t>(slot) * head_dim;
  const auto* scales = reinterpret_cast<const uint16_t*>(block + KvScalesOffset(head_dim, slot));
  for (int i = 0; i < head_dim; ++i) {
    channels[i] = static_cast<float>(codes[i]) * HalfToFloat(scales[i / kKvGroupChannels]);
  }
}

}  // namespace spillway
