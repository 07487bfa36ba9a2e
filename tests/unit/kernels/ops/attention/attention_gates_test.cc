#include <limits>

#include "tests/unit/support/device_harness.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

constexpr int kGatedRows = 5;
constexpr std::array kGatedShapes = {HeadShape{16, 2, 256}, HeadShape{3, 1, 7},
                                     HeadShape{6, 3, 50}};

class AttentionGatesTest : public DeviceTest {};

std::vector<float> GatedProjection(const HeadShape& shape) {
  const size_t width = 2 * (shape.heads + shape.kv_heads) * shape.head_dim;
  return Random(width).Normals(kGatedRows * width, 3);
}

TEST_P(AttentionGatesTest, StripsGates) {
  for (const HeadShape& shape : kGatedShapes) {
    const int width = (shape.heads + 2 * shape.kv_heads) * shape.head_dim;
    const auto run = [&](Device& target) {
      Harness harness(target);
      const StripGatesOp op{kGatedRows, shape, harness.Put(GatedProjection(shape)),
                            harness.Poisoned<float>(kGatedRows * width)};
      harness.Queue(Launch::kRecorded, [&] { target.Run(op); });
      return harness.Get(op.qkv, kGatedRows * width);
    };
    EXPECT_EQ(run(device()), run(Oracle()));
  }
}

TEST_P(AttentionGatesTest, AppliesGates) {
  for (const HeadShape& shape : kGatedShapes) {
    const int width = shape.heads * shape.head_dim;
    std::vector<float> projected = GatedProjection(shape);
    std::ranges::copy(std::array{-200.0F, 200.0F, std::numeric_limits<float>::quiet_NaN()},
                      projected.begin() + shape.head_dim);
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
      for (const bool scatter : {false, true}) {
        SCOPED_TRACE(fmt::format("width {}, type {}, {}", width, static_cast<int>(dtype), scatter));
        const auto run = [&](Device& target) {
          Random random(width);
          Harness harness(target);
          const ApplyGatesOp op{
              kGatedRows, shape, harness.Put(projected),
              scatter ? harness.Put(random.Permutation(width)) : nullptr,
              harness.Output(kGatedRows, width, {dtype, 3}, random.Normals(kGatedRows * width))};
          harness.Queue(Launch::kRecorded, [&] { target.Run(op); });
          return harness.Get(op.attended, kGatedRows, width);
        };
        // A few roundings of the largest value.
        ExpectClose(run(device()), run(Oracle()), width, dtype,
                    [](size_t) { return 8 * Roundoff(DType::kF32) * 3.5; });
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, AttentionGatesTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
