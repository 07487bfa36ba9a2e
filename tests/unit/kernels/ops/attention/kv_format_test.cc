#include "kernels/api/kv_format.h"

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/api/dtype.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

std::vector<float> ThroughEightBits(const std::vector<float>& channels) {
  const int dim = static_cast<int>(channels.size());
  std::vector<std::byte> block(KvBlockBytes(KvFormat::kInt8, dim));
  WriteKvSlot(KvFormat::kInt8, channels.data(), dim, block.data(), kPageTokens - 1);
  std::vector<float> read(dim);
  ReadKvSlot(KvFormat::kInt8, block.data(), kPageTokens - 1, dim, read.data());
  return read;
}

TEST(KvFormatTest, RoundsEachGroupToItsNearestStepAndToExactHalves) {
  Random random(1);
  for (int exponent = -30; exponent <= 13; ++exponent) {
    std::vector<float> channels = random.Normals(80, std::ldexp(1.0F, exponent));
    channels[40] = 6e4F;  // which must not coarsen the other groups
    const std::vector<float> read = ThroughEightBits(channels);
    for (size_t i = 0; i < channels.size(); ++i) {
      float largest = 0;
      for (size_t j = i / 32 * 32; j < std::min(i / 32 * 32 + 32, channels.size()); ++j)
        largest = std::max(largest, std::abs(channels[j]));
      ASSERT_NEAR(read[i], channels[i], std::max(largest * 1.125 / 127, 0x1p-21) / 2);
      ASSERT_EQ(HalfToFloat(FloatToHalf(read[i])), read[i]);
    }
  }
}

TEST(KvFormatTest, SaturatesAndKeepsZeroAndNan) {
  EXPECT_EQ(ThroughEightBits({1e9F, -INFINITY, 0}), (std::vector<float>{65024, -65024, 0}));
  EXPECT_EQ(ThroughEightBits({0, 0}), (std::vector<float>{0, 0}));
  EXPECT_TRUE(std::isnan(ThroughEightBits({1, NAN, 2})[1]));
}

}  // namespace
}  // namespace spillway
