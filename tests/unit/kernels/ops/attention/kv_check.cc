#include "tests/unit/kernels/ops/attention/kv_check.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tests/unit/support/device_harness.h"

namespace spillway {
namespace {

std::vector<float> ReadBlocks(std::span<const std::byte> cache, KvFormat format, int head_dim) {
  std::vector<float> values;
  for (size_t block = 0; block < cache.size(); block += KvBlockBytes(format, head_dim)) {
    for (int slot = 0; slot < kPageTokens; ++slot) {
      values.resize(values.size() + head_dim);
      ReadKvSlot(format, &cache[block], slot, head_dim, &values[values.size() - head_dim]);
    }
  }
  return values;
}

// A scale spans its group in 127 steps, and is then rounded up by at most an eighth.
double LargestStepAt(const std::vector<float>& values, size_t index, size_t head_dim) {
  const size_t head = index - index % head_dim;
  const size_t first = index - index % head_dim % kKvGroupChannels;
  float largest = 0;
  for (size_t i = first; i < std::min(first + kKvGroupChannels, head + head_dim); ++i)
    largest = std::max(largest, std::abs(values[i]));
  return largest * 1.125 / 126;
}

}  // namespace

void ExpectSameCache(std::span<const uint16_t> actual, std::span<const uint16_t> expected,
                     KvFormat format, int head_dim, double tolerance) {
  const std::vector<float> found = ReadBlocks(std::as_bytes(actual), format, head_dim);
  const std::vector<float> wanted = ReadBlocks(std::as_bytes(expected), format, head_dim);
  if (format == KvFormat::kF16) {
    ExpectClose(found, wanted, head_dim, DType::kF16, [&](size_t) { return tolerance; });
    return;
  }
  // Each side is within half a step of its own value.
  ExpectClose(found, wanted, head_dim, DType::kF32, [&](size_t i) {
    return found[i] == wanted[i] ? 0 : tolerance + LargestStepAt(wanted, i, head_dim);
  });
  // They may differ only near a rounding boundary. `tolerance` is under a thousandth of a usual
  // step.
  size_t written = 0;
  size_t different = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    if (std::isnan(wanted[i])) continue;
    ++written;
    different += found[i] != wanted[i] ? 1 : 0;
  }
  EXPECT_LE(different, kKvGroupChannels + written / 500);
}

}  // namespace spillway
