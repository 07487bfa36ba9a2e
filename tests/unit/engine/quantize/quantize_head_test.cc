#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "engine/quantize/quantize_on_load.h"

namespace spillway {
namespace {

DenseMatrix HeadOf(const std::vector<float>& weights, int inputs, DType dtype) {
  const auto values = AllocateShared<float>(weights.size());
  FromFloats(weights.data(), weights.size(), dtype, values.get());
  return {static_cast<int>(weights.size()) / inputs, inputs, dtype, values};
}

void ExpectWithinHalfAStep(const DenseMatrix& dense, const QuantizedMatrix& rounded) {
  std::vector<float> wanted(dense.inputs);
  std::vector<float> found(dense.inputs);
  for (int output = 0; output < dense.outputs; ++output) {
    DecodeRow(dense, output, wanted.data());
    DecodeRow(rounded, output, found.data());
    for (int i = 0; i < dense.inputs; ++i) {
      float largest = 0;
      for (int j = i / 64 * 64; j < std::min(i / 64 * 64 + 64, dense.inputs); ++j)
        largest = std::max(largest, std::abs(wanted[j]));
      ASSERT_NEAR(found[i], wanted[i], largest / 127 * 0.5001) << output << ", " << i;
    }
  }
}

TEST(QuantizeHeadTest, RoundsEveryShapeOnAnyNumberOfThreads) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (const auto& [outputs, inputs] : {std::pair{1, 64}, {67, 131}, {200, 576}}) {
    std::vector<float> weights(static_cast<size_t>(outputs) * inputs);
    std::generate(weights.begin() + 64, weights.end(), [&] { return normal(random); });
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
      const DenseMatrix dense = HeadOf(weights, inputs, dtype);
      for (const int threads : {1, 2, 16}) {
        const absl::StatusOr<QuantizedMatrix> rounded = RoundToEightBits(dense, threads);
        ASSERT_TRUE(rounded.ok());
        ExpectWithinHalfAStep(dense, *rounded);
      }
    }
  }
}

TEST(QuantizeHeadTest, RefusesWeightsThatAreNotFinite) {
  for (const float bad : {NAN, -INFINITY}) {
    EXPECT_FALSE(RoundToEightBits(HeadOf({1, 2, bad, 4}, 2, DType::kF32), 2).ok());
  }
}

}  // namespace
}  // namespace spillway
