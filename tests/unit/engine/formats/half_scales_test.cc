#include "engine/formats/scaled/half_scales.h"

#include <gtest/gtest.h>

#include <array>

namespace spillway {
namespace {

TEST(HalfScales, MayBeTinyOnlyInAnExpert) {
  constexpr std::array kTiny = {3e-8F, 7e-8F};
  EXPECT_FALSE(FitHalves(kTiny));
  EXPECT_TRUE(FitHalves(kTiny, /*of_expert=*/true));
  EXPECT_FALSE(FitHalves(std::array{1e5F}, /*of_expert=*/true));
}

}  // namespace
}  // namespace spillway
