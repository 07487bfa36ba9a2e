// What is made of a card's description. None of this needs a card.

#include <gtest/gtest.h>

#include "base/host_limits.h"
#include "kernels/cuda/card_memory.h"
#include "kernels/cuda/tier.h"

namespace spillway::cuda {
namespace {

std::string_view TierOf(const char* name, int capability, const char* wanted = "auto") {
  return ChooseTier(wanted, {.name = name, .capability = capability})->name;
}

TEST(TierTest, TuringWithoutTensorCoresGetsThePortableKernels) {
  for (const char* name :
       {"NVIDIA GeForce GTX 1660 SUPER", "GeForce GTX 1650 Ti with Max-Q Design", "NVIDIA T400 4GB",
        "NVIDIA GeForce MX550", "Quadro T2000", "NVIDIA T1200 Laptop GPU", "NVIDIA CMP 30HX"}) {
    EXPECT_EQ(TierOf(name, 75), "portable") << name;
    EXPECT_EQ(TierOf(name, 75, "sm75"), "sm75") << name;
  }
}

TEST(TierTest, OtherCardsGetTheBestTierThatTheyRun) {
  for (const char* name : {"NVIDIA GeForce RTX 2060", "Tesla T4", "NVIDIA T4G", "Tesla T10",
                           "NVIDIA TITAN RTX", "Quadro RTX 4000", "NVIDIA CMP 50HX"}) {
    EXPECT_EQ(TierOf(name, 75), "sm75") << name;
  }
  EXPECT_EQ(TierOf("NVIDIA GeForce MX570", 86), "sm80");
  EXPECT_EQ(TierOf("NVIDIA GeForce GTX 1080 Ti", 61), "portable");
}

TEST(CardMemoryTest, AnIntegratedCardMayUseWhatThePageCacheHolds) {
  DeviceInfo info;
  DescribeCardMemory({.integrated = true, .free = kMiB, .total = TotalHostMemory()}, info);
  EXPECT_FALSE(info.has_own_memory());
  EXPECT_GT(info.usable_memory, 64 * kMiB);
  EXPECT_LT(info.usable_memory, TotalHostMemory());
}

TEST(CardMemoryTest, ADiscreteCardKeepsHeadroomOfItsFreeMemory) {
  DeviceInfo info;
  DescribeCardMemory({.free = 10 * kGiB, .total = 20 * kGiB}, info);
  EXPECT_TRUE(info.has_own_memory());
  EXPECT_EQ(info.usable_memory, 9 * kGiB);
}

}  // namespace
}  // namespace spillway::cuda
